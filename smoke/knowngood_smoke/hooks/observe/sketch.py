"""A few numbers for a tensor or an array of any size, from which the host can tell how far apart two are.

They are random projections with fixed weights, so the distance between two sketches estimates that between
the tensors, wherever in them the difference lies.
"""

import functools
import math
import random
import sys
from typing import Any, Dict, List, Optional

SIZE = 8
"""Numbers in a sketch. A tensor with no more than these is given whole."""
_WIDTH = 512
_CHUNK = _WIDTH * _WIDTH


@functools.lru_cache(maxsize=None)
def _weights(seed: int, rows: int) -> List[List[float]]:
    """Never near zero, and with a mean square of 1. ``random()`` gives the same in every Python."""
    draw = random.Random(seed).random
    return [[math.copysign(0.5 + draw(), draw() - 0.5) / 1.0408 for _ in range(SIZE)] for _ in range(rows)]


@functools.lru_cache(maxsize=None)
def _table(library: Any, device: Any, seed: int) -> Any:
    if device is None:
        return library.array(_weights(seed, _WIDTH))
    return library.tensor(_weights(seed, _WIDTH), dtype=library.float64, device=device)


def is_array(value: Any) -> bool:
    kinds = (getattr(sys.modules.get(module), name, None) for module, name in _ARRAYS)
    return any(kind and isinstance(value, kind) for kind in kinds)


_ARRAYS = (("torch", "Tensor"), ("numpy", "ndarray"))


def sketch(value: Any) -> Optional[Dict[str, Any]]:
    """None for what has no numbers to read, such as a meta tensor or an array of objects."""
    try:
        fields = {"shape": list(value.shape), "dtype": str(value.dtype).replace("torch.", "")}
        if hasattr(value, "detach"):
            return dict(fields, **_project(sys.modules["torch"], _flat_tensor(value)))
        numpy = sys.modules["numpy"]
        flat = numpy.ascontiguousarray(value).reshape(-1)
        flat = flat.view(flat.real.dtype) if flat.dtype.kind == "c" else flat
        with numpy.errstate(all="ignore"):
            return dict(fields, **_project(numpy, flat)) if flat.dtype.kind in "biuf" else None
    except Exception:  # Whatever a subclass or a transform of torch makes of being read, the script goes on.
        return None


def _flat_tensor(value: Any) -> Any:
    torch = sys.modules["torch"]
    value = getattr(value, "_local_tensor", value).detach()
    if getattr(value, "is_nested", False):
        value = torch.cat([each.reshape(-1) for each in value.unbind()])
    if value.is_quantized:
        value = value.dequantize()
    if value.layout != torch.strided:
        value = value.coalesce().values() if value.is_sparse else value.to_dense()
    if "complex" in str(value.dtype):
        value = torch.stack([value.real, value.imag], -1)
    return (value if type(value) is torch.Tensor else value.as_subclass(torch.Tensor)).reshape(-1)


def _project(library: Any, flat: Any) -> Dict[str, Any]:
    device = flat.device if library.__name__ == "torch" else None
    values, odd, total, squares = [0.0] * SIZE, [0, 0, 0], 0.0, 0.0
    for start in range(0, len(flat), _CHUNK):
        part = flat[start : start + _CHUNK]
        part = part.astype("float64") if device is None else part.double()
        square = float(part @ part)
        if not math.isfinite(square):
            kinds = (part != part, part > 1e150, part < -1e150)
            odd = [count + int(kind.sum()) for count, kind in zip(odd, kinds)]
            part = library.where(kinds[0] | kinds[1] | kinds[2], library.zeros_like(part), part)
            square = float(part @ part)
        total, squares = total + float(part.sum()), squares + square
        if len(flat) <= SIZE:
            values = part.tolist()
            break
        across, down = _table(library, device, 0), _table(library, device, 1)
        rows, rest = divmod(len(part), _WIDTH)
        sums: Any = (part[rows * _WIDTH :] @ across[:rest]) * down[rows] if rest else 0
        if rows:
            sums = sums + ((part[: rows * _WIDTH].reshape(rows, _WIDTH) @ across) * down[:rows]).sum(0)
        (factors,) = _weights(2 + start // _CHUNK, 1)
        values = [old + new * factor / SIZE**0.5 for old, new, factor in zip(values, sums.tolist(), factors)]
    fields = {"values": values, "norm": squares**0.5, "mean": total / max(1, len(flat))}
    return dict(fields, not_finite=odd) if any(odd) else fields

"""A row of a table, and the sweep over a table: every size and type, forward and backward."""

from typing import Any, Callable, Dict, Iterator, List, NamedTuple, Optional, Sequence, Tuple

from knowngood_smoke.context import Run, Wrong, require
from knowngood_smoke.lazy import Tensor, torch
from knowngood_smoke.registry import check
from knowngood_smoke.sweep import support
from knowngood_smoke.sweep.inputs import Case, Sizes, Source
from knowngood_smoke.sweep.tolerance import FEW, Rounding, tolerance

# The significant bits of the inputs. float16 holds whatever bfloat16 does, so they share a reference.
_FLOAT32_BITS, _HALF_BITS = 24, 8


class Op(NamedTuple):
    name: str
    sizes: Sizes
    # Gives a tensor or several. It must look its function up in torch when it is called.
    call: Callable[..., Any]
    # The same in other terms. Without one, ``call`` is its own reference, in float64 on the CPU.
    reference: Optional[Callable[..., Any]] = None
    rounding: Rounding = FEW
    where: support.Where = support.everywhere
    # Equal outputs get equal upstream gradients, so that the order of ties does not matter.
    ties: bool = False
    # A backend of attention, which torch may refuse on this GPU.
    optional_backend: bool = False


class _Expected(NamedTuple):
    inputs: List[Tensor]
    upstream: List[Optional[Tensor]]
    results: Dict[str, Tensor]


def register_sweep(name: str, table: Sequence[Op]) -> None:
    """Registers a core check that runs every row of the table."""
    check(name, timeout=120)(lambda run: _sweep(run, table))


def _sweep(run: Run, table: Sequence[Op]) -> None:
    """Raises Wrong with the first wrong result of each operator. An error ends the sweep."""
    complaints = []
    for op in table:
        label = op.name
        try:
            for case, bits, dtypes in _variants(run, op):
                shapes = ", ".join(str(list(each.shape)) for each in case.inputs)
                label = f"{op.name} in float64 on {shapes}"
                expected = _expect(op, case, Source(run, bits))
                for dtype in dtypes:
                    label = f"{op.name} in {dtype} on {shapes}"
                    _try(run, op, case, dtype, expected)
        except Wrong as wrong:
            complaints.append(f"{label}: {wrong}")
        except Exception as error:
            raise Wrong("\n".join([f"{label}: {type(error).__name__}: {error}", *complaints])) from error
    require(not complaints, "\n".join(complaints))


def _variants(run: Run, op: Op) -> Iterator[Tuple[Case, int, List[str]]]:
    """Each size, with the types that can share their inputs and the bits that those may have."""
    for case in (op.sizes.small, op.sizes.large, op.sizes.gpu_only if run.on_gpu else None):
        halves = support.half_types(run, small=case is op.sizes.small)
        for bits, offered in ((_FLOAT32_BITS, ["float32"]), (_HALF_BITS, halves)):
            dtypes = [dtype for dtype in offered if op.where(run, dtype)]
            if case and dtypes:
                yield case, bits, dtypes


def _expect(op: Op, case: Case, source: Source) -> _Expected:
    inputs = [each.draw(source) for each in case.inputs]
    leaves = [_leaf(values.clone(), each.gradient) for values, each in zip(inputs, case.inputs)]
    outputs = _listed((op.reference or op.call)(*leaves))
    upstream = [
        (output.detach() if op.ties else source.signed(output.shape)) if output.requires_grad else None
        for output in outputs
    ]
    return _Expected(inputs, upstream, _results(leaves, outputs, upstream))


def _try(run: Run, op: Op, case: Case, dtype: str, expected: _Expected) -> None:
    leaves = []
    for values, each in zip(expected.inputs, case.inputs):
        floating = getattr(torch, "float32" if each.always_float32 else dtype)
        copy = values.to(floating) if values.is_floating_point() else values.clone()
        leaves.append(_leaf(copy.to(run.device), each.gradient))
    try:
        outputs = _listed(op.call(*leaves))
        run.equal("type of the output", outputs[0].dtype, getattr(torch, dtype))
        wanted = [list(values.shape) for what, values in expected.results.items() if "output" in what]
        run.equal("shapes of the outputs", [list(output.shape) for output in outputs], wanted)
        results = _results(leaves, outputs, expected.upstream)
        run.synchronize()
    except Exception as error:
        if support.is_refusal(run, error, dtype, op.optional_backend):
            return
        raise
    for what, values in expected.results.items():
        require(what in results, f"there is no {what}")
        require(results[what].device == run.device, f"{what} is on {results[what].device}")
        compare(what, results[what], values, tolerance(dtype, op.rounding, case.terms))


def _leaf(values: Tensor, gradient: bool) -> Tensor:
    # A Parameter, so that a layer can take it as its weight.
    return torch.nn.Parameter(values) if gradient else values


def _listed(outputs: Any) -> List[Tensor]:
    return list(outputs) if isinstance(outputs, (tuple, list)) else [outputs]


def _results(
    leaves: List[Tensor], outputs: List[Tensor], upstream: List[Optional[Tensor]]
) -> Dict[str, Tensor]:
    """The outputs and, after a backward pass, the gradients, by the names that a complaint gives them."""
    results = {f"output {index}": output.detach() for index, output in enumerate(outputs)}
    pairs = [
        (output, above.to(output.dtype, copy=True).to(output.device))
        for output, above in zip(outputs, upstream)
        if above is not None and output.requires_grad
    ]
    if pairs:
        torch.autograd.backward(*zip(*pairs))
    for index, leaf in enumerate(leaves):
        if leaf.grad is not None:
            results[f"gradient of input {index}"] = leaf.grad
    return results


def compare(what: str, got: Tensor, expected: Tensor, relative: float) -> None:
    """Require every value to be within ``relative`` times the largest expected one."""
    actual, wanted = got.cpu().reshape(-1), expected.reshape(-1)
    largest = max(wanted.max().item(), -wanted.min().item())
    require(0 < largest < float("inf"), f"the reference for {what} reaches {largest}")
    allowed = relative * largest
    within = actual.to(torch.float64, copy=True).sub_(wanted).abs_() <= allowed  # False for NaN too.
    wrong = [] if within.all() else (~within).nonzero().reshape(-1).tolist()
    # Python could not compare millions of values in time, but it does a sample, in case torch miscompares.
    step = len(wanted) // 16 + 1
    sample = enumerate(zip(actual[::step].tolist(), wanted[::step].tolist()))
    wrong = wrong or [index * step for index, (one, other) in sample if not abs(one - other) <= allowed]
    if wrong:
        first = wrong[0]
        raise Wrong(
            f"{what}: {len(wrong)} of {len(wanted)} values are wrong; element {first} is "
            f"{actual[first].item():.7g}, expected {wanted[first].item():.7g} within {allowed:.2g}"
        )

"""Follows a script's training through ``backward``, ``Optimizer.step`` and the gradient scaler.

A step lasts until one of the optimizers that took part in it steps again, so a GAN's two optimizers make one
step. Its loss is the sum of what ``backward`` was called on.
"""

import atexit
import cmath
import contextlib
import gc
import io
import os
import resource
import sys
import time
import traceback
from typing import Any, Callable, Dict, List, Optional, Set, Tuple

from knowngood_smoke.hooks import lacks, launched_rank, records, source, wrap

_MOST_SKIPS = 200
"""A scaler halves its scale at each skip, and float32 has fewer powers of two above 1 than this."""
_MOST_SKIPS_WITHOUT_LOSS = 20
_RARE_OVERFLOWS = 3
"""Fewer skips in a row than this say nothing, even if the loss was not finite and the script then ended."""
_MOST_PENDING = 1000
_CHEAP = 0.0005
"""Seconds. Weights that take longer to read are read as often as fits into ``_SHARE`` of the time."""
_SHARE = 0.01

_joined_as: Optional[int] = None


def attach_groups(c10d: Any, path: str) -> None:
    """Records the ranks of a command that starts them itself, as ``mp.spawn`` and Lightning do."""

    def join(original: Any, *args: Any, **kwargs: Any) -> Any:
        global _joined_as
        result = original(*args, **kwargs)
        if c10d.get_world_size() > 1:
            _joined_as = c10d.get_rank()
            records.Writer(path).add(pid=os.getpid(), rank=_joined_as)
        return result

    wrap(c10d, "init_process_group", join)


def attach(torch: Any, path: str, limit: int, observer: Any = None) -> None:
    """With a ``limit`` of 0 the script is only watched, for a loss that is not finite.

    The ``observer`` of a comparison is told of each step.
    """
    if "torch.optim.optimizer" not in sys.modules:
        return
    training = _Training(torch, path, limit, observer)
    # torch.compile is to run the bookkeeping as it is, and not to trace it.
    eager = getattr(torch, "_disable_dynamo", lambda function: function)
    is_compiling = getattr(getattr(torch, "compiler", None), "is_compiling", lambda: False)
    is_capturing = getattr(torch.cuda, "is_current_stream_capturing", None)

    def is_left_alone() -> bool:
        """A test may count the operations that it runs, and reading a loss would spoil a CUDA graph."""
        if is_compiling() or "PYTEST_CURRENT_TEST" in os.environ:
            return not limit
        return bool(is_capturing and torch.cuda.is_initialized() and is_capturing())

    def between(before: Callable[..., Any], after: Callable[..., None]) -> Callable[..., Any]:
        """A wrapper that calls these two around the outermost of several nested calls."""
        depth = [0]

        def enter(args: List[Any], kwargs: Dict[str, Any]) -> None:
            if not depth[0]:
                before(args, kwargs)
            depth[0] += 1

        def leave(args: List[Any], has_returned: bool, result: Any) -> None:
            depth[0] -= 1
            if has_returned and not depth[0]:
                after(args, result)

        def around(original: Any, *given: Any, **kwargs: Any) -> Any:
            if is_left_alone():
                return original(*given, **kwargs)
            args = list(given)
            eager(enter)(args, kwargs)
            try:
                result = original(*args, **kwargs)
            except BaseException:
                eager(leave)(args, False, None)
                raise
            eager(leave)(args, True, result)
            return result

        return around

    def watch_subclasses(base: type, **methods: Callable[..., Any]) -> None:
        """A subclass need not call its base's methods, so each class is wrapped when it is first used."""

        def construct(original: Any, instance: Any, *args: Any, **kwargs: Any) -> None:
            original(instance, *args, **kwargs)
            training.has_optimizer = True
            for name, around in methods.items():
                if not hasattr(getattr(type(instance), name), "knowngood_wraps"):
                    wrap(type(instance), name, around)

        wrap(base, "__init__", construct)
        if hasattr(base, "__setstate__"):  # The scaler of torch 1.5 has none.
            wrap(base, "__setstate__", construct)

    def nothing(*_: Any) -> None:
        pass

    wrap(torch.autograd, "backward", between(training.before_backward, training.after_backward))
    watch_subclasses(torch.optim.Optimizer, step=between(training.before_step, training.after_step))
    scalers = sys.modules.get("torch.amp.grad_scaler") or sys.modules.get("torch.cuda.amp.grad_scaler")
    if scalers:
        watch_subclasses(
            scalers.GradScaler,
            scale=between(nothing, training.after_scale),
            step=between(training.before_scaled_step, training.after_scaled_step),
        )
    if limit:
        atexit.register(training.at_exit)


class _Weights:
    """The parameters of one optimizer, and when they were last found to be finite."""

    def __init__(self) -> None:
        self.optimizer: Any = None
        """Set while it has taken a step whose result nobody has read."""
        self.finite_at_step = 0
        self.read_at = 0.0
        self.cost = float("inf")

    def are_due(self) -> bool:
        is_cheap = self.cost < _CHEAP or self.cost < _SHARE * (time.perf_counter() - self.read_at)
        return is_cheap or self.finite_at_step < 2  # The first reading is slow, and no measure of the cost.

    def are_finite(self, torch: Any) -> bool:
        started = time.perf_counter()
        groups: Dict[Any, List[Any]] = {}
        for each in _parameters(self.optimizer):
            values = getattr(each, "_local_tensor", each).detach()  # A DTensor's sum would be a collective.
            if each.requires_grad and type(values) is torch.Tensor and values.layout == torch.strided:
                groups.setdefault((values.device, values.dtype), []).append(values)
        # A sum is quick, and finite unless a value is not or it overflows.
        are_finite = all(
            cmath.isfinite(torch.stack([each.sum() for each in group]).sum().item())
            or all(torch.isfinite(each).all() for each in group)
            for group in groups.values()
        )
        self.optimizer, self.read_at = None, time.perf_counter()
        self.cost = min(self.cost, self.read_at - started)
        return are_finite


def _parameters(optimizer: Any) -> Any:
    return (each for group in optimizer.param_groups for each in group["params"])


def _key(optimizer: Any) -> int:
    """The same for an optimizer that is made anew for the same model."""
    return id(next(_parameters(optimizer), optimizer))


class _Training:
    def __init__(self, torch: Any, path: str, limit: int, observer: Any) -> None:
        self._torch, self._limit, self._observer = torch, limit, observer
        self.has_optimizer = False
        self._backward_passes = 0
        self._writer, self._stop_file = records.Writer(path), records.stop_file(path)
        self._step = 0
        self._stepped: Set[int] = set()
        self._stepped_before: Set[int] = set()
        self._loss: Optional[float] = None
        self._pending: List[Any] = []
        self._is_reevaluating = False
        self._scaled: Optional[Tuple[Any, Any, Any]] = None
        self._has_entered_step = self._is_in_step = self._was_skipped = False
        self._skips = self._skips_without_loss = 0
        self._was_finite = True
        self._weights: Dict[int, _Weights] = {}
        self._own_seconds = 0.0
        self._is_over = self._has_raised = False
        self._exit_status = 0

    def after_scale(self, args: List[Any], scaled: Any) -> None:
        if len(args) > 1 and scaled is not args[1] and self._torch.is_tensor(scaled):
            self._scaled = (id(scaled), args[1].detach().clone(), getattr(args[0], "_scale", None))

    def before_backward(self, args: List[Any], kwargs: Dict[str, Any]) -> None:
        if self._is_over:
            self._end()
        scaled, self._scaled = self._scaled, None
        if self._is_reevaluating:
            return
        given = dict(zip(("tensors", "grad_tensors"), args), **kwargs)
        tensors, factors = (
            list(each) if isinstance(each, (list, tuple)) else [each]
            for each in (given.get("tensors"), given.get("grad_tensors"))
        )
        for tensor, factor in zip(tensors, factors + [None] * len(tensors)):
            if tensor is not None and self._torch.is_tensor(tensor) and tensor.numel() == 1:
                value = tensor.detach().clone()
                if scaled and scaled[0] == id(tensor):
                    value = scaled[1]  # The product may have overflowed.
                elif scaled and scaled[2] is not None:
                    value = value / scaled[2].to(value.device)
                self._pending.append(value if factor is None else value * factor.detach())
        if len(self._pending) > _MOST_PENDING:
            self._pending = [self._torch.tensor(self._take_loss() or 0.0, dtype=self._torch.float64)]

    def after_backward(self, args: List[Any], result: Any) -> None:
        """In a comparison of a script that has no optimizer, each backward pass is a step."""
        if self._observer and not self.has_optimizer:
            self._backward_passes += 1
            self._observer.after_update(None, self._backward_passes, self._take_loss(), True)

    def _take_loss(self) -> Optional[float]:
        pending, self._pending = self._pending, []
        try:
            return sum(float(each.item()) for each in pending) if pending else None
        except (RuntimeError, TypeError):
            return None  # A meta tensor has no value. A GPU's error will come again in the script's own code.

    def before_step(self, args: List[Any], kwargs: Dict[str, Any]) -> None:
        if self._limit and self._step == self._limit and _key(args[0]) in self._stepped:
            self._complete()
        if self._is_over:
            self._end()
        self._has_entered_step = self._is_in_step = True
        self._was_skipped = self._is_reevaluating = False
        if callable(kwargs.get("closure")):
            kwargs["closure"] = self._counted_once(kwargs["closure"], args[0])
        elif len(args) > 1 and type(args[1]).__name__ in ("function", "method", "partial"):
            args[1] = self._counted_once(args[1], args[0])
        elif self._observer:
            self._observer.before_update(args[0])

    def _counted_once(self, closure: Callable[..., Any], optimizer: Any) -> Callable[..., Any]:
        """L-BFGS calls its closure many times in a step. The first gives the step's loss."""

        def evaluate(*args: Any, **kwargs: Any) -> Any:
            result = closure(*args, **kwargs)
            if self._observer and not self._is_reevaluating:
                self._observer.before_update(optimizer)
            self._is_reevaluating = True
            return result

        return evaluate

    def before_scaled_step(self, args: List[Any], kwargs: Dict[str, Any]) -> None:
        self._has_entered_step = False

    def after_scaled_step(self, args: List[Any], result: Any) -> None:
        if self._has_entered_step:
            return
        if self._is_in_step:
            self._was_skipped = True  # The scaler is inside an optimizer that wraps another.
        else:
            self._skip()

    def after_step(self, args: List[Any], result: Any) -> None:
        optimizer, self._is_in_step, self._is_reevaluating = args[0], False, False
        # A fused optimizer is called in any case, and skips the step itself.
        found_inf = vars(optimizer).get("found_inf")
        if self._was_skipped or (found_inf is not None and bool(found_inf)):
            self._skip()
            return
        key, loss = _key(optimizer), self._take_loss()
        if key in self._stepped or not self._step:
            self._step += 1
            self._stepped_before, self._stepped, self._loss = self._stepped, set(), None
        self._stepped.add(key)
        self._skips = self._skips_without_loss = 0
        if loss is not None:
            self._loss = loss + (self._loss or 0.0)
        self._note_loss(self._loss, self._step)
        if self._observer:
            is_whole = self._stepped >= self._stepped_before
            self._observer.after_update(optimizer, self._step, self._loss, is_whole)
        if not self._limit:
            return
        if not self._weights:
            self._note_handler()
        self._record_step(optimizer)
        if not self._was_finite:
            self._fail(f"the loss is {self._loss} at step {self._step}", self._step)
        weights = self._weights.setdefault(key, _Weights())
        weights.optimizer = optimizer
        if weights.are_due():
            self._read_weights(weights)
        if self._step == self._limit and self._stepped >= self._stepped_before:
            self._complete()
        if self._exit_status:
            self._end()

    def _skip(self) -> None:
        loss, step = self._take_loss(), self._step + 1
        self._skips += 1
        self._skips_without_loss = 0 if cmath.isfinite(loss or 0) else self._skips_without_loss + 1
        if not 0 < self._skips_without_loss < _RARE_OVERFLOWS:
            self._note_loss(loss, step)
        if not self._limit:
            return
        self._add(skipped=True)
        if self._skips_without_loss == _MOST_SKIPS_WITHOUT_LOSS:
            tries = f"in all of the gradient scaler's {_MOST_SKIPS_WITHOUT_LOSS} tries"
            self._fail(f"the loss is not finite at step {step}, {tries}", step)
        if self._skips == _MOST_SKIPS:
            self._fail(f"the gradients are not finite at step {step}, at any of {_MOST_SKIPS} scales", step)
        if self._exit_status:
            self._end()

    def _note_loss(self, loss: Optional[float], step: int) -> None:
        """Records each change between finite and not, so that a run which never recovers can be failed."""
        if loss is not None and cmath.isfinite(loss) != self._was_finite:
            self._was_finite = not self._was_finite
            self._add(diverged=None if self._was_finite else f"the loss is {loss} at step {step}")

    def _note_handler(self) -> None:
        """Records a ``try`` of the project's around the training, in which a crash would look like an end."""
        for frame, line in traceback.walk_stack(sys._getframe()):
            path = frame.f_code.co_filename
            if not lacks.is_installed(path) and source.hides_errors(path, line):
                self._add(handler=f"{os.path.basename(path)}:{line}")

    def _record_step(self, optimizer: Any) -> None:
        cuda, device = self._torch.cuda, getattr(next(_parameters(optimizer), None), "device", None)
        on_gpu = device is not None and device.type == "cuda"
        if on_gpu:
            cuda.synchronize(device)
        self._add(
            step=self._step,
            loss=self._loss if self._was_finite else None,
            at=time.perf_counter() - self._own_seconds,
            peak_memory=resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10,
            peak_gpu_memory=cuda.max_memory_allocated(device) if on_gpu else 0,
        )

    def _read_weights(self, weights: _Weights) -> None:
        if self._is_over or weights.optimizer is None:
            return
        started = time.perf_counter()
        if not weights.are_finite(self._torch):
            since = weights.finite_at_step
            last = f" (all were finite after step {since})" if 0 < since < self._step - 1 else ""
            self._fail(f"a weight is not finite after step {self._step}{last}", self._step + 0.5)
        weights.finite_at_step = self._step
        self._own_seconds += time.perf_counter() - started

    def at_exit(self) -> None:
        for weights in self._weights.values():
            self._read_weights(weights)

    def _complete(self) -> None:
        """Fixes the outcome. The script goes on to its next ``backward``, so that it logs this step."""
        self.at_exit()
        if not self._is_over:
            self._is_over = True
            if self._observer:
                self._observer.finish()
            _flush_files()
            self._add(complete=True)

    def _fail(self, flaw: str, when: float) -> None:
        if not self._is_over:
            self._is_over, self._exit_status = True, 1
            self._add(flaw=flaw, when=when)

    def _end(self) -> None:
        """Waits until no rank needs this one, and raises SystemExit. If that was caught, exits outright."""
        _flush_files()
        if self._has_raised:
            os._exit(self._exit_status)
        self._has_raised = True
        self._add(ending=True)
        while os.path.isdir(os.path.dirname(self._stop_file)) and not os.path.exists(self._stop_file):
            time.sleep(0.02)
        raise SystemExit(self._exit_status)

    def _add(self, **record: Any) -> None:
        self._writer.add(
            pid=os.getpid(), rank=launched_rank() if _joined_as is None else _joined_as, **record
        )


def _flush_files() -> None:
    """Saves what the script has written so far, in case it has to be killed."""
    kinds = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)
    for stream in [each for each in gc.get_objects() if type(each) in kinds]:
        with contextlib.suppress(OSError, ValueError, RuntimeError):
            stream.flush()

"""Traces batches, weights, the outputs of modules, gradients and the optimizer's updates."""

import itertools
import sys
import weakref
from typing import Any, Dict, List, Optional, Tuple

from knowngood_smoke.hooks import wrap
from knowngood_smoke.hooks.observe import draws
from knowngood_smoke.hooks.observe.jitter import Jitter
from knowngood_smoke.hooks.observe.places import own_place
from knowngood_smoke.hooks.observe.trace import Trace, arrays_in

_MOST_TENSORS = 8
"""Of one batch, input or output."""
_MOST_PARAMETERS = 5_000


class Model:
    def __init__(self, torch: Any, trace: Trace) -> None:
        self._torch, self._trace = torch, trace
        self._depth = 0
        self._is_compiled = False
        self._modules: "weakref.WeakValueDictionary[int, Any]" = weakref.WeakValueDictionary()
        self._names: Dict[int, str] = {}
        """Of modules and parameters, by ``id``."""
        self._trained: Dict[int, Tuple[str, Any]] = {}
        seed, self._outputs_from, self._weights_from = trace.request.jitter or (0, 0, 0)
        self._jitter = Jitter(seed) if seed else None
        self._streams = draws.Streams(torch)
        is_compiling = draws.compiling_test(torch)

        def call(original: Any, module: Any, *args: Any, **kwargs: Any) -> Any:
            if self._is_compiled or is_compiling() or not trace.is_active() or torch._C._get_tracing_state():
                return original(module, *args, **kwargs)
            return self._call(original, module, args, kwargs)

        wrap(torch.nn.Module, "__call__", call)
        wrap(torch.autograd, "backward", self._backward)
        loaders = sys.modules["torch.utils.data.dataloader"]
        wrap(getattr(loaders, "_BaseDataLoaderIter", None) or loaders._DataLoaderIter, "__next__", self._load)

    def _backward(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        """Activation checkpointing runs parts of the model again, and those are no results."""
        self._depth += 1
        try:
            return original(*args, **kwargs)
        finally:
            self._depth -= 1

    def _load(self, original: Any, iterator: Any) -> Any:
        trace = self._trace
        if trace.is_loading or not trace.is_active():
            return original(iterator)
        trace.is_loading = True
        try:
            batch = original(iterator)
        finally:
            trace.is_loading = False
        self._add("batch", "batch", batch, False)
        return batch

    def _add(self, kind: str, name: str, value: Any, detail: bool, **fields: Any) -> None:
        """An output's first tensor goes by the plain name, since a release may turn a tuple into a dict."""
        if detail and not self._trace.wants_detail():
            return
        streams = self._streams.read(kind != "output")
        for index, (path, each) in enumerate(itertools.islice(arrays_in(value), _MOST_TENSORS)):
            part = path if index or kind == "batch" else None
            self._trace.add_array(kind, name, each, detail, part=part or None, streams=streams, **fields)

    def _call(self, original: Any, module: Any, args: Tuple[Any, ...], kwargs: Dict[str, Any]) -> Any:
        trace, is_outermost = self._trace, not self._depth and not self._trace.is_loading
        if is_outermost and self._modules.get(id(module)) is not module:
            self._learn(module)
        is_known = self._modules.get(id(module)) is module
        name = self._names[id(module)] if is_known else type(module).__name__
        if not self._depth:
            self._add("input", name, [args, kwargs], True)
        self._depth += 1
        self._is_compiled = hasattr(module, "_orig_mod") or bool(vars(module).get("_compiled_call_impl"))
        try:
            result = original(module, *args, **kwargs)
        finally:
            self._depth, self._is_compiled = self._depth - 1, False
        if self._jitter and trace.step >= self._outputs_from:
            given = {id(each) for _, each in arrays_in([args, kwargs])} | {
                *map(id, module._parameters.values())
            }
            for _, each in itertools.islice(arrays_in(result), _MOST_TENSORS):
                if id(each) not in given and getattr(each, "_base", None) is None:
                    self._jitter.disturb(each)
        place = own_place(sys._getframe(3)) if is_outermost else None
        is_random = module.training and "Dropout" in type(module).__name__
        self._add("output", name, result, not is_outermost, place=place, random=is_random or None)
        return result

    def _learn(self, top: Any) -> None:
        """Names the parts of a model that is called for the first time, and traces its weights."""
        inner = top
        while type(inner).__name__ in ("DistributedDataParallel", "DataParallel", "OptimizedModule"):
            inner = next(inner.children())
        root = type(inner).__name__
        for path, module in (("", top), *inner.named_modules()):
            self._modules[id(module)], self._names[id(module)] = module, f"{root}.{path}".rstrip(".")
        for path, tensor in itertools.chain(inner.named_parameters(), inner.named_buffers()):
            self._names[id(tensor)] = f"{root}.{path}"
            if self._trace.wants_detail() and id(tensor) not in self._trained:
                self._add("weights", f"{root}.{path}", tensor, True)

    def _parameters(self, optimizer: Any) -> List[Tuple[str, Any]]:
        found = []
        for each in (it for group in optimizer.param_groups for it in group["params"]):
            if id(each) not in self._trained and len(self._trained) < _MOST_PARAMETERS:
                name = self._names.get(id(each))
                self._trained[id(each)] = name or f"parameter {len(self._trained) + 1}", each
                if not name:
                    self._add("weights", self._trained[id(each)][0], each, True)
            if id(each) in self._trained:
                found.append(self._trained[id(each)])
        return found

    def before_update(self, optimizer: Any) -> None:
        if not self._trace.is_active():
            return
        # From the last layer back, as they were computed.
        for name, parameter in reversed(self._parameters(optimizer)):
            if parameter.grad is None:
                self._trace.add("gradient", name, True, text="None")
                continue
            if self._jitter and self._trace.step >= self._outputs_from:
                self._jitter.disturb(parameter.grad)
            self._trace.add_array("gradient", name, parameter.grad, True)

    def after_update(self, optimizer: Optional[Any]) -> None:
        """With no optimizer, the script has run ``backward`` and the gradients are what came of it."""
        if not self._trace.is_active():
            return
        if optimizer is None:
            for module in list(self._modules.values()) if self._trace.wants_detail() else ():
                for parameter in module._parameters.values():
                    if id(parameter) in self._names and parameter.grad is not None:
                        self._trace.add_array("gradient", self._names[id(parameter)], parameter.grad, True)
            return
        for name, parameter in self._parameters(optimizer):
            if self._jitter and self._trace.step >= self._weights_from and parameter.grad is not None:
                self._jitter.disturb(parameter, share=0.05)
            self._trace.add_array("update", name, parameter, True)

    def finish(self) -> None:
        if self._trained and self._trace.is_active():
            for name, parameter in self._trained.values():
                self._trace.add_array("final", name, parameter)

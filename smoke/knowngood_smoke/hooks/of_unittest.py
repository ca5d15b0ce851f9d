"""Records each run of unittest, and what became of its tests. Every run makes a ``TestResult``."""

import functools
from typing import Any, Set

from knowngood_smoke.hooks.records import Writer

_OUTCOMES = {
    "addSuccess": "passed",
    "addSubTest": "passed",  # Unless it comes with an error.
    "addUnexpectedSuccess": "passed",
    "addSkip": "skipped",
    "addExpectedFailure": "xfailed",
    "addFailure": "failed",
    "addError": "failed",
}


def attach(module: Any, records: str) -> None:
    initialize, writer = module.TestResult.__init__, Writer(records)
    watched: Set[type] = set()

    @functools.wraps(initialize)
    def initialize_and_watch(result: Any, *args: Any, **kwargs: Any) -> None:
        initialize(result, *args, **kwargs)
        writer.add(runner="unittest")
        # The result's own class is watched, since a subclass need not call these methods of its base.
        if type(result) not in watched:
            watched.add(type(result))
            for name in _OUTCOMES:
                _watch(type(result), name, writer)

    module.TestResult.__init__ = initialize_and_watch


def _watch(owner: type, name: str, writer: Writer) -> None:
    method = getattr(owner, name)

    @functools.wraps(method)
    def record_and_call(result: Any, test: Any, *args: Any, **kwargs: Any) -> Any:
        last = [None, *args, *kwargs.values()][-1]
        outcome = "failed" if name == "addSubTest" and last is not None else _OUTCOMES[name]
        writer.add(test=test.id(), outcome=outcome, reason=str(last) if name == "addSkip" else "")
        return method(result, test, *args, **kwargs)

    setattr(owner, name, record_and_call)

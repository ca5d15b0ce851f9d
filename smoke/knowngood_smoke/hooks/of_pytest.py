"""Records each session of pytest, and what became of its tests."""

import json
import os
import re
from typing import Any, List

from knowngood_smoke.hooks import ONLY_TESTS
from knowngood_smoke.hooks.records import Writer, printable


class _Plugin:
    def __init__(self, records: str) -> None:
        self._writer, self._folder = Writer(records), os.path.dirname(records)
        self._only = None
        if ONLY_TESTS in os.environ:
            with open(os.environ[ONLY_TESTS]) as stream:
                self._only = set(json.load(stream))

    def _id(self, nodeid: str) -> str:
        """The same in every run, although a parameter may hold a path in the check's private folder."""
        return printable(nodeid).replace(f"{self._folder}/files", ".")

    def pytest_sessionstart(self) -> None:
        self._writer.add(runner="pytest")

    def pytest_itemcollected(self, item: Any) -> None:
        self._writer.add(test=self._id(item.nodeid), outcome="collected")

    def pytest_collection_modifyitems(self, config: Any, items: List[Any]) -> None:
        """By id and not by argument, since pytest cannot parse every id that it prints."""
        if self._only is None:
            return
        # A file that could not be collected has an id too, which stands for all of its tests.
        wanted = [any(self._id(node.nodeid) in self._only for node in item.listchain()) for item in items]
        config.hook.pytest_deselected(items=[item for item, keep in zip(items, wanted) if not keep])
        items[:] = [item for item, keep in zip(items, wanted) if keep]

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self._writer.add(test=self._id(nodeid), running=True)

    def pytest_runtest_logfinish(self, nodeid: str) -> None:
        self._writer.add(test=self._id(nodeid), running=False)

    def pytest_deselected(self, items: Any) -> None:
        for item in items:
            self._writer.add(test=self._id(item.nodeid), outcome="deselected")

    def pytest_collectreport(self, report: Any) -> None:
        if not report.passed:
            self._add(report)

    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.when == "call" or not report.passed:
            self._add(report)

    def _add(self, report: Any) -> None:
        outcome = "xfailed" if report.skipped and hasattr(report, "wasxfail") else report.outcome
        # For a skip, longrepr is the file, the line and the reason.
        reason = str(report.longrepr[-1]) if isinstance(report.longrepr, (tuple, list)) else ""
        reason = reason.replace("Skipped: ", "", 1)
        error = _error(report) if report.failed else ""
        self._writer.add(test=self._id(report.nodeid), outcome=outcome, reason=reason, error=error)


def _error(report: Any) -> str:
    """The first line of the last error. pytest marks those lines with an E."""
    text = str(report.longrepr)
    errors = re.findall(r"^E +(.+)(?:\nE.*)*", text, re.MULTILINE) or text.strip().splitlines() or [""]
    return str(errors[-1][:600])


def attach(config: Any, records: str) -> None:
    """Not through PYTEST_PLUGINS, with which a pytest that is given another PYTHONPATH would not start."""
    initialize = config.PytestPluginManager.__init__

    def initialize_and_register(manager: Any, *args: Any, **kwargs: Any) -> None:
        initialize(manager, *args, **kwargs)
        if "PYTEST_CURRENT_TEST" not in os.environ:  # A session that a test runs is that test's business.
            manager.register(_Plugin(records), "knowngood-records")

    config.PytestPluginManager.__init__ = initialize_and_register

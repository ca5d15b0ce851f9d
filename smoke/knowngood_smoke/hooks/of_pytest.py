"""Records each session of pytest, and what became of its tests."""

from typing import Any

from knowngood_smoke.hooks.records import Writer


class _Plugin:
    def __init__(self, writer: Writer) -> None:
        self._writer = writer

    def pytest_sessionstart(self) -> None:
        self._writer.add(runner="pytest")

    def pytest_itemcollected(self, item: Any) -> None:
        self._writer.add(test=item.nodeid, outcome="collected")

    def pytest_deselected(self, items: Any) -> None:
        for item in items:
            self._writer.add(test=item.nodeid, outcome="deselected")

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
        self._writer.add(test=report.nodeid, outcome=outcome, reason=reason.replace("Skipped: ", "", 1))


def attach(config: Any, records: str) -> None:
    """Not through PYTEST_PLUGINS, with which a pytest that is given another PYTHONPATH would not start."""
    initialize = config.PytestPluginManager.__init__

    def initialize_and_register(manager: Any, *args: Any, **kwargs: Any) -> None:
        initialize(manager, *args, **kwargs)
        manager.register(_Plugin(Writer(records)), "knowngood-records")

    config.PytestPluginManager.__init__ = initialize_and_register

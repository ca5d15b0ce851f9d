import os

import pytest

from knowngood.engine.client import connect
from knowngood.errors import HostError


@pytest.fixture(scope="session")
def missing():
    """Call with the reason that a test cannot run here: a loud skip, and in CI a failure."""

    def report(reason):
        if os.environ.get("CI"):
            pytest.fail(f"CI must run every test: {reason}", pytrace=False)
        pytest.skip(f"NOT TESTED: {reason}")

    return report


@pytest.fixture(scope="session")
def client(missing):
    try:
        return connect()
    except HostError as error:
        missing(error.message)


def pytest_collection_modifyitems(items):
    for item in items:
        if "client" in item.fixturenames:
            item.add_marker("engine")


def pytest_terminal_summary(terminalreporter):
    skipped = terminalreporter.stats.get("skipped", [])
    if skipped:
        terminalreporter.section(f"{len(skipped)} TESTS DID NOT RUN", sep="!", red=True, bold=True)
        for report in skipped:
            terminalreporter.line(f"{report.nodeid}: {report.longrepr[2]}")

"""Which tests are slow, and which may run at the same time.

A lane is a group of slow tests that share an engine or a cache, and so run one after another. With a
pytest-xdist worker for each lane, as in `make test`, the lanes run side by side. A worker that has finished
its lane takes the quick tests, file by file. With fewer workers, Docker is always the host's engine.
"""

import os
import shutil

import pytest

from knowngood.core.files import cache_root

OWN_ENGINE, HOST_ENGINE, NO_ENGINE = LANES = ("own-engine", "host-engine", "no-engine")
CAN_START_ENGINE = os.geteuid() == 0 and shutil.which("dockerd") is not None

MARKERS = (
    "slow: needs an engine, a scheduler, a browser, a compiler or the network, or takes seconds by itself",
    "host_engine: needs the host's Docker engine, since containers on the tests' own cannot reach each other",
)
# A test gets each of these marks if it uses one of the fixtures, directly or through another.
MARKING_FIXTURES = {
    "engine": {"client"},
    # Tests that start further engines work in either lane, and the host's is the shorter one.
    "host_engine": {"cluster", "shell_image", "start_engine"},
    "slow": {"apptainer", "browser", "compile_library", "place", "podman", "slurm", "tiny_without_docker"},
}

CACHE = cache_root()
"""The cache as the user named it, before a lane takes a folder in it for its own."""
_LANE = pytest.StashKey[str]()


def pytest_configure(config):
    for marker in MARKERS:
        config.addinivalue_line("markers", marker)


def _lane(item):
    if item.get_closest_marker("engine"):
        return OWN_ENGINE if CAN_START_ENGINE and not item.get_closest_marker("host_engine") else HOST_ENGINE
    return NO_ENGINE if item.get_closest_marker("slow") else None


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(items):
    for item in items:
        for marker, fixtures in MARKING_FIXTURES.items():
            if fixtures.intersection(item.fixturenames):
                item.add_marker(marker)
        if _lane(item):
            item.add_marker("slow")
        item.add_marker(pytest.mark.xdist_group(_lane(item) or f"{item.path.parent.name}-{item.path.stem}"))
    yield
    # xdist gives one of the first groups to each worker, so no two lanes come to the same one.
    items.sort(key=lambda item: (*LANES, None).index(_lane(item)))


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    """Gives each engine's lane its own cache, whose locks are on the steps of that engine alone."""
    workers = getattr(item.config, "workerinput", {}).get("workercount", 1)
    if workers >= len(LANES) and (lane := _lane(item)) in (OWN_ENGINE, HOST_ENGINE):
        assert item.config.stash.setdefault(_LANE, lane) == lane, "run the tests as `make test` does"
        os.environ["KNOWNGOOD_CACHE_DIR"] = str(CACHE / "tests" / lane)


def engine_lane(config):
    """The engine's lane that this worker runs, if it runs one."""
    return config.stash.get(_LANE, None)

import pytest

from knowngood.backends.docker.images.output import BuildOutput
from knowngood.core.errors import CellFailure, HostError

START = """\
#6 [2/2] RUN true
#6 0.1 exporting to nowhere
#6 DONE 2.8s
#7 exporting to image
#7 exporting layers 5.1s done
"""


@pytest.mark.parametrize(
    ("end", "is_exported"),
    [
        ("#7 DONE 8.9s\nERROR: failed to build: failed to solve: not found\n", True),
        ("#7 ERROR: failed to extract layer: no space left on device\n", False),
        ("", False),
    ],
)
def test_only_a_finished_export_counts(end, is_exported):
    output = BuildOutput()
    for line in (START + end).splitlines(keepends=True):
        output.read(line)
    assert output.is_exported == is_exported


@pytest.mark.parametrize(
    ("failure", "end", "kind", "message"),
    [
        ("it does not build", "exit code: 1", CellFailure, "it does not build: a.cpp: error: no such name"),
        (None, "exit code: 1", HostError, "does not depend on the cell"),
        ("it does not build", "failed to mount", HostError, "does not depend on the cell"),
        ("it does not build", "exit code: 137", HostError, "lack of memory"),
    ],
)
def test_a_cell_is_blamed_only_if_the_steps_own_command_failed_and_the_step_says_so(
    failure, end, kind, message
):
    output = BuildOutput()
    for line in ("#6 [2/2] RUN make", "#6 0.1 a.cpp: error: no such name", f"#6 ERROR: process: {end}"):
        output.read(line)
    error = output.blame(failure)
    assert type(error) is kind and message in error.message

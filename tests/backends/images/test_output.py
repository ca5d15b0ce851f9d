import pytest

from knowngood.backends.docker.images.output import Output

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
    output = Output()
    for line in (START + end).splitlines(keepends=True):
        output.read(line)
    assert output.is_exported == is_exported

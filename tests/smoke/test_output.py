"""The error that a check's process ended with, as the table words it."""

import pytest

from knowngood.core.text import headline
from knowngood_smoke.output import Output

WRAPPED = (
    "Failed to import diffusers.pipelines.{} because of the following error (look up to see its traceback):"
)


@pytest.mark.parametrize(
    ("printed", "end"),
    [
        ("ValueError: first\nKeyError: 'last'\ngoodbye\n", "status 1: KeyError: 'last'"),
        ("ImportError: \nIt needs accelerate.\nInstall it.\n", "status 1: ImportError: It needs accelerate."),
        ("RuntimeError: nothing follows:\n", "status 1: RuntimeError: nothing follows:"),
        (
            f"RuntimeError: {WRAPPED.format('ddpm.pipeline_ddpm')}\n{WRAPPED.format('b')}\n"
            "module 'torch' has no attribute 'float8_e4m3fn'\n",
            "... module 'torch' has no attribute 'float8_e4m3fn'",
        ),
    ],
)
def test_an_error_that_ends_in_a_colon_is_shown_with_what_it_leads_up_to(printed, end):
    output = Output("rank 0")
    output.feed(printed.encode())
    line = headline(output.describe_exit(1))
    assert line.endswith(end) and len(line) <= 200

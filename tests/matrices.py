"""Short ways to plan a matrix that is written in a test."""

from pathlib import Path

import pytest

from knowngood.core.errors import InputError
from knowngood.matrix.plan import plan_text

FILE = Path("matrix.toml")


def cells(block, top=""):
    """Plans one block. "; " stands for a line break."""
    return plan_text(f"{top}\n[[matrix]]\n{block}".replace("; ", "\n"), FILE).cells


def cell(block, top=""):
    (only,) = cells(block, top)
    return only


def refusal(text, file=FILE):
    with pytest.raises(InputError) as caught:
        plan_text(text, file)
    return f"{caught.value.message} {caught.value.fix or ''}"

"""Whose fault a failed build step is."""

import pytest

from knowngood.core.errors import CellFailure, HostError
from knowngood.core.faults import blame_step

CLONE = "fatal: unable to access 'https://git.example/ring.git/': Could not resolve "


@pytest.mark.parametrize(("further", "is_named"), [(3, True), (50, False)])
def test_a_download_that_a_build_was_refused_is_not_the_networks_fault(further, is_named):
    error = blame_step([CLONE + "proxy: only-what-is-in-the-lock", *["..."] * further], "ring does not build")
    assert isinstance(error, CellFailure)
    assert ("it tried to download" in error.message) == is_named


def test_any_other_name_that_does_not_resolve_is():
    assert isinstance(blame_step([CLONE + "host: git.example"], "ring does not build"), HostError)

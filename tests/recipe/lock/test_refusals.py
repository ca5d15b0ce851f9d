"""Telling an index that refuses from one that lacks a page, or cannot be reached."""

import sys
from pathlib import Path

import pytest

from indexes import Index, wheel
from knowngood.core import net
from knowngood.core.errors import CellFailure, HostError
from knowngood.core.model import Cell, Indexes
from knowngood.recipe.lock import conda, torch
from knowngood.recipe.lock.reach import probe_indexes
from knowngood.recipe.lock.resolver import Resolver
from knowngood.recipe.lock.wheels import Target

CELL = Cell("cell", "3.10", "9.0.0", cuda="13.0", torch_source="torch:cu130")


@pytest.fixture
def index(monkeypatch):
    monkeypatch.setattr(net, "BACK_OFF", ())
    index = Index()
    index.add("torch/cpu/torch/", *wheel("torch", "9.0.0+cpu"))
    yield index
    index.close()


def choose(url):
    return torch.choose(CELL, Resolver(Target("3.10", 36), Path(sys.executable), None, print), url)


@pytest.mark.parametrize("status", [401, 403])
def test_a_refusal_by_the_conda_index_is_named_and_not_retried(index, status):
    index.mishap = lambda path: status
    with pytest.raises(HostError, match=f"the conda index refused the credentials.*{status}") as caught:
        conda.solve(("python",), "python", index.url("conda"))
    assert not isinstance(caught.value, net.Transient)


def test_a_403_for_one_page_of_pytorchs_index_is_a_missing_wheel(index):
    index.mishap = lambda path: None if path in index.pages else 403
    with pytest.raises(CellFailure, match=r"no cu130 wheel of torch 9\.0\.0"):
        choose(index.url("torch"))


@pytest.mark.parametrize("sure_page", [401, 403, 404, 503, "no wheels"])
def test_a_403_is_the_hosts_problem_unless_the_page_that_must_exist_answers(index, sure_page):
    index.pages["/torch/cpu/torch/"].clear()
    index.mishap = lambda path: sure_page if path == "/torch/cpu/torch/" else 403
    with pytest.raises(HostError, match="the torch index"):
        choose(index.url("torch"))


def test_a_403_that_has_ended_fails_no_cell(index):
    index.add("torch/cu130/torch/", *wheel("torch", "9.0.0+cu130"))
    refusals = [403]
    index.mishap = lambda path: refusals.pop() if refusals else None
    assert choose(index.url("torch")).files["torch"].version == "9.0.0+cu130"


def test_a_proxy_that_forbids_everything_is_the_hosts_problem(index, monkeypatch):
    monkeypatch.setenv("https_proxy", index.url(""))
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    with pytest.raises(HostError, match=r"the proxy does not let the torch index be reached.*403"):
        choose(index.url("torch").replace("http:", "https:"))


def test_doctor_tries_the_host_that_torchs_links_point_to(index):
    files = Index()
    name, data = wheel("torch", "9.0.1+cpu")
    files.files["/a.whl"] = data
    index.link("torch/cpu/torch/", name, files.url("a.whl"), None)
    indexes = Indexes(*map(index.url, ("pypi", "torch", "conda", "openmmlab")))
    assert probe_indexes(indexes)["torch"] is None
    files.close()
    problem = probe_indexes(indexes)["torch"]
    assert "wheels are on another host" in problem and "unreachable" in problem

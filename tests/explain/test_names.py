"""The releases of torch and its libraries that have a name: the answers, and the reader of wheels."""

import pytest
from packaging.specifiers import SpecifierSet

from knowngood.explain import diagnose
from tools.torch_names import Release, presence

CALL = (
    'File "train.py", line 3, in main\n    {}\nTypeError: __init__() got an unexpected keyword argument {!r}'
)


@pytest.mark.parametrize(
    ("error", "library", "works", "fails"),
    [
        ("module 'torch' has no attribute 'float8_e4m3fn'", "torch", "2.1.0", "2.0.1"),
        ("module 'torch.nn' has no attribute 'Buffer'", "torch", "2.5.0", "2.4.1"),
        ("module 'torch.cuda' has no attribute 'OutOfMemoryError'", "torch", "1.13.0", "1.12.1"),
        ("cannot import name 'DTensor' from 'torch.distributed.tensor'", "torch", "2.5.0", "2.4.1"),
        ("cannot import name 'T_co' from 'torch.utils.data.dataloader'", "torch", "2.4.1", "2.5.0"),
        ("cannot import name '_LinearWithBias' from 'torch.nn.modules.linear'", "torch", "1.8.1", "1.9.0"),
        ("No module named 'torch.distributed.deprecated'", "torch", "1.1.0", "1.2.0"),
        ("'Tensor' object has no attribute 'tile'", "torch", "1.8.0", "1.7.1"),
        ("grid_sample() got an unexpected keyword argument 'align_corners'", "torch", "1.3.0", "1.2.0"),
        (CALL.format("loader = DataLoader(data, generator=g)", "generator"), "torch", "1.6.0", "1.5.1"),
        ("module 'torchvision.transforms' has no attribute 'Scale'", "torchvision", "0.11.3", "0.12.0"),
        ("module 'torchvision.transforms' has no attribute 'Scale'", "torch", "1.10.2", "1.11.0"),
        ("cannot import name 'write_video' from 'torchvision.io'", "torchvision", "0.25.0", "0.28.0"),
        ("cannot import name 'ResNet50_Weights' from 'torchvision.models'", "torch", "1.12.0", "1.11.0"),
        ("cannot import name 'resample' from 'torchaudio.functional'", "torch", "1.9.0", "1.8.1"),
    ],
)
def test_a_missing_name_gives_the_releases_that_have_it(error, library, works, fails):
    (found,) = diagnose(f"Error: {error}")
    wanted = SpecifierSet(found.wants[library])
    assert (works in wanted, fails in wanted) == (True, False)
    assert f"{library}{found.wants[library]}" in found.fix


@pytest.mark.parametrize(
    "text",
    [
        "AttributeError: module 'torch' has no attribute 'Module'",
        "AttributeError: 'Tensor' object has no attribute 'dtpye'",
        "  File \"/e/tensorflow/ops.py\", line 4\nAttributeError: 'Tensor' object has no attribute 'tile'",
        "AttributeError: partially initialized module 'torch' has no attribute 'square'",
        "PyTorch version: 2.5.1\nAttributeError: module 'torch' has no attribute 'square'",
        "TypeError: DataLoader.__init__() got an unexpected keyword argument 'generator'",
        CALL.format("model = MyNet(generator=g)", "generator"),
    ],
)
def test_no_version_is_named_where_none_would_help(text):
    assert [found.wants for found in diagnose(text) if found.wants] == []


def test_a_submodule_may_only_need_importing():
    (found,) = diagnose("AttributeError: module 'torchvision.transforms' has no attribute 'v2'")
    assert "import torchvision.transforms.v2" in found.fix


def read(*releases):
    """Each release is its files, by their path in torch."""
    wheels = [{f"torch/{path}": text.encode() for path, text in files.items()} for files in releases]
    return presence({f"2.{minor}": Release(files, r"|nn") for minor, files in enumerate(wheels)})


def test_star_imports_are_followed_as_far_as_all_allows():
    star = {"__init__.py": "", "nn/__init__.py": "from .layers import *"}
    layers = "class Old: ...\nclass New: ...\n__all__ = ['Old']\n"
    found = read(star | {"nn/layers.py": layers}, star | {"nn/layers.py": layers + "__all__ += ['New']"})
    assert (found["torch.nn", "Old"], found["torch.nn", "New"]) == (["2.0", "2.1"], ["2.1"])


def test_a_name_that_the_stub_got_late_is_left_out():
    old = {"__init__.py": "", "_C/__init__.pyi": "", "lib/libtorch_python.so": "\0late\0"}
    found = read(old, old | {"_C/__init__.pyi": "late: dtype = ...\nfresh: dtype = ...\nclass Typed: ..."})
    assert {name: minors for (owner, name), minors in found.items() if name != "*"} == {"fresh": ["2.1"]}


@pytest.mark.parametrize(
    "hidden",
    [
        {"__init__.py": "def __getattr__(name):\n    return {'info': 1}[name]"},
        {"__init__.py": "", "backend.py": "for name in ['info']:\n    setattr(torch, name, 1)"},
    ],
)
def test_a_name_that_is_bound_at_run_time_is_not_called_removed(hidden):
    found = read({"__init__.py": "info = gone = 1"}, hidden)
    assert ("torch", "info") not in found
    assert found["torch", "gone"] == ["2.0"]


def test_a_keyword_is_listed_unless_its_function_took_any():
    found = read(
        {"__init__.py": "def grid_sample(x): ...\ndef any_sample(**given): ..."},
        {"__init__.py": "def grid_sample(x, align_corners): ...\ndef any_sample(align_corners): ..."},
    )
    assert [(entry, minors) for entry, minors in found.items() if "(" in entry[0]] == [
        (("grid_sample()", "align_corners"), ["2.1"])
    ]

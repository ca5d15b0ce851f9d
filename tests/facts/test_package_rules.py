"""What the packages' folders make of a plan and of a lock."""

import string

import pytest
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from knowngood.core.model import BuildOptions
from knowngood.facts import packages
from knowngood.matrix.plan import plan_text
from knowngood.recipe.lock.constraints import additions, limits
from matrices import cell

URL_FIELDS = {"version", "torch", "torch_minor", "variant", "cuda_major", "python", "abi"}


@pytest.mark.parametrize(
    ("name", "version", "good", "bad", "words"),
    [
        ("torchaudio", "2.1.2", "2.1.2", "2.8.0", "needs torch ==2.1.2"),
        ("torchaudio", "2.0.2", "2.0.1", "2.0.0", "needs torch ==2.0.1"),
        ("xformers", "0.0.23.post1", "2.1.2", "2.1.1", "==2.1.2"),
        ("bitsandbytes", "0.46.1", "2.2.2", "2.1.2", "needs torch >=2.2"),
        ("transformers", "4.56.2", "2.2.2", "2.1.2", "needs torch >=2.2"),
        ("deepspeed", "0.14.2", "2.3.1", "2.4.1", "_get_socket_with_port"),
        ("causal-conv1d", "1.7.0", "2.4.1", "2.1.2", "custom_op"),
        ("mamba-ssm", "2.3.2.post1", "2.9.1", "2.8.0", "triton 3.5"),
        ("detectron2", "0.6", "1.8.1", "1.7.1", "needs torch >=1.8"),
        ("flash-attn", "2.7.3", "1.13.1", "1.12.1", "needs cuda >=11.7"),
    ],
)
def test_a_torch_that_a_package_refuses_is_impossible(name, version, good, bad, words):
    assert not cell(f'torch = "{good}"; packages.{name} = "{version}"').reason
    assert words in cell(f'torch = "{bad}"; packages.{name} = "{version}"').reason


@pytest.mark.parametrize(
    ("name", "version", "good", "bad"),
    [
        ("mmdet3d", "1.4.0", "2.1.0", "2.2.0"),
        ("mmdet3d", "1.0.0rc6", "1.7.0", "1.7.1"),
        ("mmpose", "1.1.0", "2.1.0", "2.2.0"),
        ("mmyolo", "0.6.0", "2.0.1", "2.1.0"),
    ],
)
def test_so_is_an_mmcv(name, version, good, bad):
    block = f'torch = "1.13.1"; packages.{name} = "{version}"; mmcv = '
    assert not cell(f'{block}"{good}"').reason
    assert f"{name} {version} needs mmcv" in cell(f'{block}"{bad}"').reason


def test_flash_attention_2_needs_ampere():
    block = 'torch = "2.1.2"; packages.flash-attn = '
    assert "Ampere" in cell(f'{block}"2.5.8"', 'gpus = ["T4"]').reason
    assert not cell(f'{block}"2.5.8"', 'gpus = ["A100"]').reason
    assert not cell(f'{block}"1.0.9"', 'gpus = ["T4"]').reason


@pytest.mark.parametrize(
    ("name", "version"),
    [("torchaudio", "2.1"), ("transformers", "4.30"), ("mmdet3d", "1.4"), ("mmpose", "1.3")],
)
def test_a_folder_does_not_change_the_id_that_a_cell_had_without_it(name, version):
    planned = cell(f'torch = "2.1.0"; packages.{name} = "{version}"')
    assert (planned.packages, planned.mmcv) == (((name, version),), None)
    assert planned.id.endswith(version)


def test_undeclared_dependencies_and_limits_reach_the_resolver():
    assert "mmdet>=3.0.0rc5,<3.4.0" in additions({"mmdet3d": "1.4.0"})
    assert "transformers<5" in limits({"mamba-ssm": "2.2.4"})
    assert "transformers<5" not in limits({"mamba-ssm": "2.3.0"})


@pytest.mark.parametrize("package", packages.known().values(), ids=lambda package: package.name)
def test_every_range_requirement_and_template_can_be_read(package):
    ranges = [it for rule in package.platform for it in (*rule.when.values(), *rule.needs.values())]
    ranges += [it for rule in package.constraint for it in rule.when.values()]
    assert all(len(SpecifierSet(it)) for it in ranges)
    assert all(Requirement(it).name for rule in package.constraint for it in (*rule.add, *rule.limit))
    prebuilt = package.build.prebuilt
    for url in (*prebuilt.pages, *prebuilt.files) if prebuilt else ():
        assert {field for _, field, _, _ in string.Formatter().parse(url) if field} <= URL_FIELDS
    for archs in ((), ("8.0", "9.0+PTX")):
        assert not any("{" in value for _, value in package.build.options(BuildOptions(), archs).env)


def test_one_rule_serves_both_the_plan_and_the_lock():
    both = 'torch = "2.1.2"; packages.diffusers = "0.20.0"; packages.huggingface-hub = "0.30.0"'
    assert "cached_download" in cell(both).reason
    assert "huggingface-hub<0.26" in limits({"diffusers": "0.20.0"})
    assert not additions({"diffusers": "0.20.0"}) and not limits({"diffusers": "0.29.0"})


def test_the_folders_say_which_packages_are_built_for_one_torch():
    names = ["torchaudio", "torchdata", "vllm", "xformers", "transformers", "unknown"]
    assert list(filter(packages.is_built_for_one_torch, names)) == names[:4]


MINKOWSKI = "git+https://github.com/{}/MinkowskiEngine.git"


def with_requirements(tmp_path, lines, block, top=""):
    (tmp_path / "r.txt").write_text(lines)
    text = f'requirements = "r.txt"\n{top}\n[[matrix]]\npython = "3.10"\ntorch = "2.1.2"\n{block}'
    return plan_text(text, tmp_path / "matrix.toml").cells[0]


@pytest.mark.parametrize(
    ("lines", "block"),
    [
        ("", 'packages.MinkowskiEngine = "0.5.4"'),
        ("", 'packages.MinkowskiEngine = "*"'),
        ("MinkowskiEngine==0.5.4", ""),
        ("MinkowskiEngine", ""),
        (MINKOWSKI.format("NVIDIA"), ""),
    ],
)
def test_a_limit_on_nvcc_holds_however_the_package_is_named_and_only_where_it_is_compiled(
    tmp_path, lines, block
):
    planned = with_requirements(tmp_path, lines, block)
    assert "does not compile with CUDA 12" in planned.reason
    assert planned.nearest == planned.id.replace("cu121", "cu118")
    for more in ('cuda = "11.8"', 'cuda = "cpu"', 'ops = "cpu"', 'wheel_indexes = ["https://example.org/w"]'):
        assert not with_requirements(tmp_path, lines, f"{block}\n{more}").reason


@pytest.mark.parametrize(
    ("name", "version", "good", "bad"),
    [
        ("flash-attn", "2.6.3", "H100", "B200"),
        ("mamba-ssm", "2.2.5", "B200", "RTX 5090"),
        ("mamba-ssm", "2.2.6", "RTX 5090", None),
        ("causal-conv1d", "1.4.0", "RTX 4090", "RTX 5090"),
    ],
)
def test_a_gpu_after_the_last_that_setup_py_compiles_for_is_refused(name, version, good, bad):
    block = f'torch = "2.8.0"; packages.{name} = "{version}"'
    assert not cell(block, f'gpus = ["{good}"]').reason
    if bad:
        assert f"{name} {version} does not run on" in cell(block, f'gpus = ["{bad}"]').reason
        assert any("does not run on" in note for note in cell(block, f'gpus = ["{good}", "{bad}"]').notes)


@pytest.mark.parametrize(
    ("lines", "name"),
    [("pytorch3d==0.7.5", "pytorch3d"), ("./ops", "my-ops"), (MINKOWSKI.format("a-fork"), "minkowskiengine")],
)
def test_the_plan_says_when_it_knows_no_limits_of_a_compiled_package(tmp_path, lines, name):
    (tmp_path / "ops").mkdir()
    (tmp_path / "ops/a.cu").touch()
    (tmp_path / "ops/setup.py").write_text(
        "from setuptools import setup\nsetup(name='my-ops')  # CUDAExtension"
    )
    planned = with_requirements(tmp_path, f"{lines}\nsix\ntorch-scatter", "")
    (note,) = (note for note in planned.notes if "which CUDAs and GPUs" in note)
    assert name in note and planned.status == "possible"
    assert "which CUDAs" not in str(with_requirements(tmp_path, lines, 'cuda = "cpu"').notes)

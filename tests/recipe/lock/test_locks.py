import datetime
import hashlib
import subprocess

import pytest

from indexes import Index, wheel
from knowngood.core import net
from knowngood.core.errors import CellFailure, HostError, NotRunnable
from knowngood.core.model import Indexes
from knowngood.facts import packages
from knowngood.matrix.plan import plan_text
from knowngood.recipe.lock import constraints
from knowngood.recipe.lock.make import make_lock
from knowngood.recipe.lock.resolver import Answers
from knowngood.recipe.render import render

pytestmark = pytest.mark.slow

BUILD_TOOLS = ("wheel", "ninja", "packaging")
CP310 = "cp310-cp310-linux_x86_64"
CU118 = 'torch = "2.1.2"\ncuda = "11.8"\ntorchvision = "none"'


@pytest.fixture
def index(monkeypatch):
    monkeypatch.setattr(net, "BACK_OFF", (0.0, 0.0))
    index = Index()
    for name in ("pip", "setuptools", "numpy"):
        index.add(f"pypi/{name}/", *wheel(name, "1.0"))
    yield index
    index.close()


@pytest.fixture
def lock(index, tmp_path):
    def make(block, top="", pypi=True):
        (cell,) = plan_text(f'{top}\n[matrix]\npython = "3.10"\n{block}', tmp_path / "matrix.toml").cells
        assert cell.status == "possible", cell.reason
        indexes = Indexes(index.url("pypi") if pypi else None, index.url("torch"), None, index.url("mm"))
        make.cell = cell
        return make_lock(cell, indexes, print)

    return make


def pins(lock):
    return {pin.name: pin for pin in lock.installed()}


def add_torch(index, version="2.1.2+cu118", page="torch/cu118/torch/", **listing):
    return index.add(page, *wheel("torch", version, tag=CP310), **listing)


def test_the_report_of_mmrotate_is_resolved_as_of_its_own_time(lock):
    found = pins(
        lock('torch = "1.12.1"\nmmcv = "2.0.1"\nmmcv_ops = "cpu"', 'resolve_as_of = "2023-09-20"', False)
    )
    assert found["mmengine"].version == "0.8.4"
    assert found["opencv-python"].version.startswith("4.8.0")
    assert found["yapf"].version == "0.32.0"
    assert found["mmcv"].file == "mmcv-2.0.1.tar.gz"


def test_cells_share_the_nvidia_layer_across_pythons_and_eras(tmp_path):
    text = '[[matrix]]\npython = "3.10"\ntorch = "2.1.2"\n'
    text += '[[matrix]]\npython = "3.8"\ntorch = "2.1.2"\npackages = { tqdm = "4.67.1" }'
    cells = plan_text(text, tmp_path / "matrix.toml").cells
    early, late = (make_lock(cell, Indexes(), print) for cell in cells)
    assert (early.date, late.date) == ("2024-02-12", "2025-01-23")
    assert len(early.layer("nvidia")) == 12
    assert early.layer("nvidia") == late.layer("nvidia")


def test_locks_of_one_torch_share_the_nvidia_layer_whatever_their_dates(lock):
    dates = ("era", "2024-01-01", "2025-06-01", "latest")
    locks = [lock('torch = "2.1.2"', f'resolve_as_of = "{date}"', pypi=False) for date in dates]
    assert len({each.layer("nvidia") for each in locks}) == 1
    # cuSPARSE needs an nvJitLink at least as new as its own CUDA, which is 12.1.
    assert pins(locks[2])["nvidia-nvjitlink-cu12"].version == "12.3.101"
    assert (locks[2].date, pins(locks[2])["pillow"].version) == ("2025-06-01", "11.2.1")


@pytest.mark.parametrize(
    ("date", "more", "version"),
    [
        ("2025-01-01", "", "2"),
        ("2024-01-01", "", "1"),
        ("2025-01-01", 'packages = { nvidia-link = "3" }', "3"),
        ("2025-01-01", 'packages = { nvidia-link = "1" }', "1"),
        ("2025-01-01", 'packages = { needs-new = "1" }', "4"),
        ("2025-01-01", 'packages = { needs-any = "1" }', "4"),
        ("2025-01-01", 'packages = { needs-torch = "1" }', "2"),
        ("2025-01-01", 'requirements = ["needs.txt"]', "4"),
        ("2025-01-01", 'requirements = ["plain.txt"]', "2"),
        ("2025-01-01", 'requirements = ["limited.txt"]', "4"),
    ],
)
def test_a_library_is_dated_by_torch_only_if_nothing_else_asks(index, lock, tmp_path, date, more, version):
    index.add("torch/cu118/torch/", *wheel("torch", "2.1.2+cu118", requires=["nvidia-link"]))
    for release, day in enumerate(("2023-06-01", "2024-02-01", "2024-06-01", "2024-09-01"), 1):
        file = wheel("nvidia-link", str(release), tag="py3-none-manylinux1_x86_64")
        index.add("pypi/nvidia-link/", *file, uploaded=day)
    for name, need in (("new", "nvidia-link>=3"), ("any", "nvidia-link"), ("torch", "torch")):
        index.add(f"pypi/needs-{name}/", *wheel(f"needs-{name}", "1", requires=[need]))
    lists = {
        "needs": "needs-new",
        "plain": "needs-torch",
        "limited": "-c limit.txt",
        "limit": "nvidia-link>2",
    }
    for name, text in lists.items():
        (tmp_path / f"{name}.txt").write_text(text)
    made = lock(f"{CU118}\n{more}", f'resolve_as_of = "{date}"')
    assert [(pin.name, pin.version) for pin in made.layer("nvidia")] == [("nvidia-link", version)]


def test_unpinned_packages_end_sixty_days_after_the_newest_pin(index, lock):
    add_torch(index)
    index.add("pypi/numpy/", *wheel("numpy", "1.1"), uploaded="2024-02-12")
    index.add("pypi/numpy/", *wheel("numpy", "1.2"), uploaded="2024-02-13")
    index.add("pypi/numpy/", *wheel("numpy", "2.0"), uploaded="2024-02-01")
    assert pins(lock(CU118))["numpy"].version == "1.1"
    latest = lock(CU118, 'resolve_as_of = "latest"')
    assert (latest.date, pins(latest)["numpy"].version) == (None, "1.2")


def test_a_pin_beats_a_known_bad_pair():
    assert "numpy<2" in constraints.limits({"torch": "1.12.1"})
    assert "numpy<2" not in constraints.limits({"torch": "1.12.1", "numpy": "2.0.0"})


def test_an_mmdet_that_comes_in_as_a_dependency_must_accept_the_mmcv():
    limits = constraints.limits({"mmcv": "2.1.0", "mmrotate": "1.0.0rc1"})
    assert "mmdet!=3.1.0" in limits
    assert "mmdet!=3.3.0" not in limits


@pytest.mark.parametrize(
    "listing",
    [{}, {"hashed": False}, {"uploaded": None}, {"uploaded": "2031-01-01"}],
    ids=["plain", "no hash", "no date", "late date"],
)
def test_torch_comes_from_its_own_index(index, lock, listing):
    sha256 = add_torch(index, **listing)
    add_torch(index, "2.1.2+cu118.with.pypi.cudnn")
    add_torch(index, "2.1.2", "pypi/torch/")
    index.add("torch/cu118/numpy/", *wheel("numpy", "1.9"))
    found = pins(lock(CU118))
    assert (found["torch"].version, found["torch"].source) == ("2.1.2+cu118", "torch:cu118")
    assert found["torch"].sha256 == sha256
    assert (found["numpy"].version, found["numpy"].source) == ("1.0", "pypi")


def test_a_wheel_that_the_index_lacks_fails_the_cell(index, lock):
    add_torch(index, "2.1.1+cu118")
    with pytest.raises(CellFailure, match=r"no cu118 wheel of torch 2\.1\.2"):
        lock(CU118)


def test_a_missing_dependency_fails_the_cell(index, lock):
    index.add("torch/cu118/torch/", *wheel("torch", "2.1.2+cu118", requires=["numpy>=7"]))
    with pytest.raises(CellFailure, match=r"no resolution.*numpy"):
        lock(CU118)


@pytest.mark.parametrize("block", [CU118, 'torch = "2.1.2"'], ids=["torch", "pypi"])
def test_an_unreachable_index_is_an_error(index, lock, block, monkeypatch):
    monkeypatch.setattr(net, "BACK_OFF", ())
    index.close()
    with pytest.raises(HostError, match="unreachable"):
        lock(block)


@pytest.mark.parametrize("mishap", [503, "cut"])
def test_a_passing_fault_is_retried(index, lock, mishap):
    sha256 = add_torch(index, hashed=False)
    mishaps = [mishap, mishap]
    index.mishap = lambda path: mishaps.pop() if "/files/torch" in path and mishaps else None
    assert pins(lock(CU118))["torch"].sha256 == sha256
    assert not mishaps


def test_a_mirror_with_no_dates_is_an_error_that_names_latest(index, lock):
    add_torch(index)
    for page, entries in index.pages.items():
        if page.startswith("/pypi"):
            del entries[0]["upload-time"]
    for top in ("", 'resolve_as_of = "2024-01-01"'):
        with pytest.raises(HostError) as caught:
            lock(CU118, top)
        assert '"latest"' in caught.value.fix
    assert pins(lock(CU118, 'resolve_as_of = "latest"'))["numpy"].version == "1.0"


def test_a_recipe_holds_no_url_or_password(index, lock):
    index.login = "ada:open-sesame"
    add_torch(index)
    index.add("pypi/tqdm/", *wheel("tqdm", "1.0"), hashed=False)
    made = lock(CU118 + '\npackages = { tqdm = "1.0" }')
    assert pins(made)["tqdm"].sha256 == hashlib.sha256(wheel("tqdm", "1.0")[1]).hexdigest()
    text = b"".join(render(lock.cell, made).values())
    assert b"open-sesame" not in text
    assert b"127.0.0.1" not in text


def test_wrong_credentials_are_an_error(index, lock):
    add_torch(index)
    index.mishap = lambda path: 401 if path.startswith("/pypi") else None
    with pytest.raises(HostError, match="credentials"):
        lock(CU118)


def test_the_cuda_of_a_release_newer_than_the_data_is_learned(index, lock):
    day = (datetime.date.today() - datetime.timedelta(days=2)).isoformat()
    index.add("pypi/torch/", *wheel("torch", "9.0.0", requires=["nvidia-cuda-runtime==14.1.7"]), uploaded=day)
    index.add(
        "pypi/nvidia-cuda-runtime/", *wheel("nvidia-cuda-runtime", "14.1.7", tag="py3-none-manylinux1_x86_64")
    )
    for version, torch in (("4.0.0", "9.0.0"), ("4.1.0", "9.1.0")):
        index.add("pypi/torchvision/", *wheel("torchvision", version, requires=[f"torch=={torch}"]))
    made = lock('torch = "9.0.0"')
    assert (made.cuda, pins(made)["torchvision"].version) == ("14.1", "4.0.0")
    assert pins(lock('torch = "9.0.0"\ncuda = "14.1"'))["torch"].source == "pypi"
    add_torch(index, "9.0.0+cu130", "torch/cu130/torch/")
    assert pins(lock('torch = "9.0.0"\ncuda = "13.0"\ntorchvision = "none"'))["torch"].source == "torch:cu130"


def test_cuda_ops_before_cuda_11_need_the_users_own_devel_image(lock):
    block = 'torch = "1.12.1"\nmmcv = "2.0.1"\nmmcv_ops = "source"'
    with pytest.raises(NotRunnable, match=r"CUDA 10\.2"):
        lock(block, pypi=False)
    made = lock(block, 'devel_image = "example.org/cuda:10.2"\ngpus = ["V100"]', pypi=False)
    assert (made.devel_image, made.archs, made.layer("toolchain")) == ("example.org/cuda:10.2", ("7.0",), ())
    dockerfile = render(lock.cell, made)["Dockerfile"].decode()
    assert "FROM example.org/cuda:10.2 AS mmcv-build" in dockerfile
    assert "libcudart" in dockerfile


def test_cuda_12_takes_nvcc_and_a_gcc_that_it_accepts_from_conda_forge(lock):
    made = lock('torch = "2.1.2"\nmmcv = "2.1.0"\nmmcv_ops = "source"', 'gpus = ["A100"]', pypi=False)
    toolchain = {pin.name: pin.version for pin in made.layer("toolchain")}
    assert toolchain["cuda-nvcc-impl"].startswith("12.1.")
    assert toolchain["gxx_impl_linux-64"].startswith("11.")
    assert made.archs == ("8.0",)
    assert not any("nvcc" in pin.name for pin in made.installed())


def test_mmcv_is_compiled_with_a_setuptools_that_suits_both_it_and_a_new_torch(lock):
    made = lock('torch = "2.13.0"\nmmcv = "2.2.0"\nmmcv_ops = "cpu"', pypi=False)
    (setuptools,) = (pin.version for pin in made.layer("build") if pin.name == "setuptools")
    assert 77 <= int(setuptools.partition(".")[0]) < 81


def test_the_rules_of_a_pinned_package_hold_when_it_comes_from_git(index, lock, tmp_path, monkeypatch):
    repository = tmp_path / "detectron2"
    repository.mkdir()
    setup = (
        'from setuptools import setup\nsetup(name="detectron2", version="0.6", install_requires=["pillow"])'
    )
    (repository / "setup.py").write_text(setup)
    git = ["git", "-C", repository, "-c", "user.name=a", "-c", "user.email=a@example.org"]
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "a"], ["tag", "v0.6"]):
        subprocess.run([*git, *words], check=True)
    monkeypatch.setenv("GIT_CONFIG_COUNT", "1")
    monkeypatch.setenv("GIT_CONFIG_KEY_0", f"url.{repository}.insteadOf")
    monkeypatch.setenv("GIT_CONFIG_VALUE_0", packages.get("detectron2").build.git)
    add_torch(index, "2.1.2+cpu", "torch/cpu/torch/")
    for name, version in [("pillow", "9.5.0"), ("pillow", "10.0.0"), *((it, "1.0") for it in BUILD_TOOLS)]:
        index.add(f"pypi/{name}/", *wheel(name, version))
    made = lock('torch = "2.1.2"\ncuda = "cpu"\ntorchvision = "none"\npackages = { detectron2 = "0.6" }')
    assert pins(made)["pillow"].version == "9.5.0"


def test_a_command_asks_the_index_nothing_twice_and_gets_the_same_locks(index, tmp_path):
    add_torch(index)
    index.add("pypi/gears/", *wheel("gears", "1.0"))
    indexes, answers = Indexes(index.url("pypi"), index.url("torch")), Answers()

    def locked(packages, answers):
        text = f'resolve_as_of = "latest"\n[matrix]\npython = "3.10"\n{CU118}\npackages = {{ {packages} }}'
        return make_lock(plan_text(text, tmp_path / "matrix.toml").cells[0], indexes, print, answers=answers)

    without, first = locked("", answers), locked('gears = "*"', answers)
    with pytest.raises(CellFailure, match="no resolution"):
        locked('gears = ">1"', answers)
    asked = index.requests.count("/pypi/gears/")
    with pytest.raises(CellFailure, match="no resolution"):
        locked('gears = ">1"', answers)
    assert locked('gears = "*"', answers) == first
    assert index.requests.count("/pypi/gears/") == asked > 0
    assert "gears" not in pins(without) and first == locked('gears = "*"', Answers())

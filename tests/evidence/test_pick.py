import functools
import http.server
import io
import json
import os
import shlex
import tarfile
import threading
import uuid

import pytest
from msgspec.structs import replace

from evidence.lab import A100, CAPABILITY, CORE, H100, ONE_CELL, V100, Lab
from knowngood.backends.oci import image_content
from knowngood.evidence.record import BinaryKernels, Interconnect, Problem, Static
from knowngood.pick.choose import nearest_verified
from knowngood.publish.table.formats import to_json

MATRIX = """
[[matrix]]
python = ["3.9", "3.10"]
torch = ["1.12.1", "1.13.1", "2.0.1", "2.1.2"]
[[matrix]]
python = "3.10"
torch = "2.0.1"
mmcv = "2.1.0"
mmcv_ops = "cpu"
[[matrix]]
python = "3.10"
torch = "1.13.1"
cuda = "cpu"
"""


def pushed(lab, cell=None, content="c1"):
    return lab.push(f"example.org/{(cell or lab.cell).id}@sha256:{content}", cell=cell, content=content)


@pytest.fixture
def pick(knowngood):
    """The id of the cell whose image is picked, or None."""

    def run(arguments=""):
        done = knowngood("pick", *shlex.split(arguments))
        run.err = done.err
        assert (done.code, done.out.count("\n")) in ((0, 1), (1, 0)), done.err
        return done.out.removeprefix("example.org/").partition("@")[0] or None

    return run


@pytest.fixture
def many(tmp_path):
    lab = Lab(tmp_path, MATRIX)
    results = []
    for cell in lab.plan.cells:
        fail = [CAPABILITY] if cell.torch == "1.12.1" else []
        results += [lab.smoke(cell=cell, fail=fail), pushed(lab, cell)]
    lab.add(*results)
    return lab


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("", "py3.10-torch2.1.2-cu121"),
        ("--torch 2.0", "py3.10-torch2.0.1-cu117-mmcv2.1.0-cpuops"),
        ("--torch '>=2.0, <2.1' --mmcv none", "py3.10-torch2.0.1-cu117"),
        ("--torch '1.*' --python 3.9", "py3.9-torch1.13.1-cu117"),
        ("--torch 1.13.1+cpu", "py3.10-torch1.13.1-cpu"),
        ("--mmcv '2.*'", "py3.10-torch2.0.1-cu117-mmcv2.1.0-cpuops"),
        ("--cuda cu102", "py3.10-torch1.12.1-cu102"),
        ("--cuda 10.2.0", "py3.10-torch1.12.1-cu102"),
        ("--cuda CPU", "py3.10-torch1.13.1-cpu"),
        ("--cuda '<11'", "py3.10-torch1.12.1-cu102"),
        ("--only 'py3.9*'", "py3.9-torch2.1.2-cu121"),
        ("--torch 1.1", None),
        ("--python 3.1", None),
        ("--mmcv '<2'", None),
        (f"--torch 1.12 --needs {CAPABILITY}", None),
        (f"--torch 1 --python 3.9 --needs {CAPABILITY}", "py3.9-torch1.13.1-cu117"),
        ("--level multi-cpu", None),
        ("--level gpu", None),
        ("--gpu a100 --level cpu --torch '<2.1'", "py3.10-torch2.0.1-cu117"),
        ("--gpu a100 --level cpu --torch 1.12", None),
        ("--gpu a100 --level cpu --cuda cpu", None),
        ("--gpu a100 --level cpu --driver 470.82", "py3.10-torch2.0.1-cu117"),
    ],
)
def test_the_newest_that_meets_the_constraints(many, pick, arguments, expected):
    assert pick(arguments) == expected


def test_cpu_evidence_is_said_to_be_that_and_never_serves_a_gpu(many, pick):
    assert pick("--mmcv 2.1")
    assert "picking on CPU evidence" in pick.err
    assert "CPU ops only" in pick.err
    assert "--gpus" not in pick.err
    assert pick("--gpu A100") is None
    assert "py3.10-torch2.1.2-cu121: has sm_80 kernels; passed on CPU only" in pick.err
    assert "--level cpu" in pick.err


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("--torch two", "not a version"),
        ("--torch ''", "not a version"),
        ("--gpu A1OO", "unknown GPU"),
        ("--driver 12.2", "not a driver version"),
        ("--needs index-reduce", CAPABILITY),
        ("--from x -f y", "only one"),
    ],
)
def test_bad_usage(lab, knowngood, arguments, words):
    done = knowngood("pick", *shlex.split(arguments))
    assert (done.code, done.out) == (2, "")
    assert words in done.err


def test_proof_is_per_compute_capability_and_level(lab, pick):
    lab.add(lab.smoke(), lab.smoke("gpu", A100), lab.smoke("gpu", H100, fail=[CORE]), pushed(lab))
    for name in ("a100", "'NVIDIA A100-SXM4-80GB'", "sm_80", "A30"):
        assert pick(f"--gpu {name}")
    assert "passed gpu on 1 x NVIDIA A100-SXM4-80GB (sm_80), driver 535.104.05, 2026-01-01" in pick.err
    assert "failed at gpu on NVIDIA H100" in pick.err
    assert pick("--level gpu")
    for arguments in ("--gpu 3090", "--gpu h100", "--gpu a100 --level multi-gpu"):
        assert pick(arguments) is None
    assert "passed at gpu on sm_80 only" in pick.err


def test_the_driver_must_be_new_enough(lab, pick):
    lab.add(lab.smoke("gpu"), pushed(lab))
    assert pick("--gpu a100 --driver 525.60.13")
    assert pick("--gpu a100 --driver 1000.1")
    assert pick("--gpu a100 --driver 525.9") is None
    assert "needs driver 525.60.13 or later" in pick.err


@pytest.mark.parametrize("driver", ["unknown", "", "v470.82"])
def test_a_pass_on_an_unreadable_driver_does_not_lower_the_minimum(lab, pick, driver):
    lab.add(lab.smoke("gpu", driver=driver), pushed(lab))
    assert pick("--gpu a100 --driver 535")
    assert pick("--gpu a100 --driver 470.82") is None
    assert "needs driver 525.60.13 or later" in pick.err


@pytest.mark.parametrize(("driver", "is_picked"), [("550.54", True), ("unknown", False), ("v535.104", False)])
def test_a_failure_on_an_unreadable_driver_bars_every_driver(lab, pick, driver, is_picked):
    lab.add(lab.smoke("gpu", host="b", driver=driver, fail=[CORE]), lab.smoke("gpu"), pushed(lab))
    assert bool(pick("--gpu a100 --driver 535")) == is_picked


def test_kernels_in_torch_do_not_make_up_for_mmcv(tmp_path, pick):
    lab = Lab(tmp_path, f'{ONE_CELL}mmcv = "2.1.0"\n')
    lab.add(lab.smoke(), pushed(lab))
    assert pick("--gpu a100 --level cpu") is None
    lab.add(
        lab.smoke(
            static=Static({"torch": BinaryKernels(["7.0", "8.0"]), "mmcv": BinaryKernels(["8.0"])}, "cuda")
        )
    )
    assert pick("--gpu a100 --level cpu")
    assert pick("--gpu v100 --level cpu") is None
    assert "no sm_70 kernels in mmcv" in pick.err


@pytest.mark.parametrize(
    "later",
    [
        lambda lab: lab.smoke("gpu", fail=[CORE]),
        lambda lab: lab.smoke("gpu", host="other", fail=[CORE]),
        lambda lab: lab.flaky("gpu"),
        lambda lab: lab.smoke("gpu", content="c2", fail=[CORE]),
        lambda lab: lab.render(sha256="1" * 64) or lab.build(content="c2"),
    ],
)
def test_stale_flaky_or_since_failed_evidence_is_not_picked_on(lab, pick, later):
    lab.add(lab.build(), lab.smoke("gpu"), pushed(lab))
    assert pick("--gpu a100 --level gpu")
    lab.add(later(lab))
    assert pick("--gpu a100 --level gpu") is None


@pytest.mark.parametrize("level", ["cpu", "multi-gpu"])
def test_a_failure_at_another_level_bars_it_unless_the_level_is_named(lab, pick, level):
    lab.add(lab.smoke("gpu"), lab.smoke(level, fail=[CORE, "gather-order"]), pushed(lab))
    assert pick("--gpu a100") is None
    assert pick("--gpu a100 --level gpu")
    assert f"failed at {level}" in pick.err


def test_a_needed_check_must_have_passed_on_that_hardware(lab, pick):
    lab.add(lab.smoke(), lab.smoke("gpu", V100), lab.smoke("gpu", fail=[CAPABILITY]), pushed(lab))
    lab.add(lab.smoke("multi-gpu", V100))
    assert pick(f"--gpu v100 --level multi-gpu --needs {CAPABILITY}")
    assert pick(f"--gpu a100 --needs {CAPABILITY}") is None
    assert pick("--gpu v100 --needs mmseg-dataset-order") is None


def test_the_run_line_repeats_the_settings(tmp_path, knowngood):
    lab = Lab(tmp_path, ONE_CELL + '[smoke]\nenv = { NCCL_P2P_DISABLE = "1", GREETING = "a b; $c" }\n')
    lab.add(lab.smoke("multi-node-gpu"), pushed(lab))
    done = knowngood("pick", "--gpu", "a100", "--level", "multi-node-gpu", "--json")
    answer = json.loads(done.out)
    assert answer["run"] == shlex.split(done.err.partition("run:")[2])
    assert answer["run"][-5:] == ["-e", "GREETING=a b; $c", "-e", "NCCL_P2P_DISABLE=1", answer["image"]]
    assert {"--gpus", "--shm-size"} <= set(answer["run"])
    assert answer["evidence"][0]["simulated"]
    assert "simulated" in done.err


@pytest.fixture
def nvidia_smi(tmp_path, monkeypatch, knowngood):
    """Puts a stand-in for nvidia-smi on the PATH."""

    def install(driver, *gpus, status=0):
        names = "".join(f"GPU-{index}, {driver}, {name}\n" for index, (name, _) in enumerate(gpus))
        program = tmp_path / "bin" / "nvidia-smi"
        program.parent.mkdir(exist_ok=True)
        program.write_text(f"#!/bin/sh\ncase $1 in *driver*) printf '{names}';; esac\nexit {status}\n")
        program.chmod(0o755)

    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    return install


def test_this_hosts_gpus_and_driver_are_the_default(lab, pick, nvidia_smi, knowngood):
    lab.add(lab.smoke(), lab.smoke("gpu", A100), pushed(lab))
    nvidia_smi("535.104.05", A100, A100)
    assert pick()
    nvidia_smi("470.82.01", A100)
    assert pick() is pick("--gpu a100") is None
    nvidia_smi("535.104.05", A100, V100)
    assert pick() is None
    lab.add(lab.build(), lab.build("b", content="c2"), lab.smoke("gpu", V100, "b", content="c2"))
    assert pick() is None
    lab.add(lab.smoke("gpu", V100))
    assert pick()
    nvidia_smi("535.104.05", A100, status=18)
    assert knowngood("pick").code == 3


def test_a_local_image_must_still_be_the_one_that_was_tested(lab, client, knowngood):
    tag = f"knowngood-test:{uuid.uuid4().hex}"
    made = []

    def make():
        archive = io.BytesIO()
        with tarfile.open(fileobj=archive, mode="w") as tar:
            tar.addfile(tarfile.TarInfo(uuid.uuid4().hex))
        client.api.import_image_from_data(archive.getvalue(), *tag.split(":"))
        attributes = client.api.inspect_image(tag)
        made.append(attributes["Id"])
        return image_content(attributes)

    try:
        result = lab.smoke(content=make())
        lab.add(replace(result, image=replace(result.image, tag=tag)))
        assert knowngood("pick").out == f"{tag}\n"
        make()
        done = knowngood("pick")
        assert (done.code, done.out) == (1, "")
        assert "no longer the image that was tested" in done.err
    finally:
        for image in made:
            client.api.remove_image(image, force=True)
    done = knowngood("pick")
    assert (done.code, done.out) == (1, "")
    assert f"`knowngood run --only {lab.cell.id}` rebuilds and retests it" in done.err


def test_a_gpu_that_the_mmcv_wheel_lacks_is_never_offered(tmp_path, pick):
    lab = Lab(tmp_path, f'{ONE_CELL}mmcv = "2.1.0"\n')
    static = Static(
        {"torch": BinaryKernels(["8.0", "9.0"]), "mmcv": BinaryKernels(["7.5", "8.0", "8.6"])}, "cuda"
    )
    lacking = lab.smoke("gpu", H100, problem=Problem("not-run", "its mmcv has no kernels: set `gpus`"))
    lab.add(lab.smoke(static=static), lab.smoke("gpu", A100, static=static), lacking, pushed(lab))
    assert pick("--gpu a100") == pick("--gpu a100 --level cpu") == lab.cell.id
    assert pick("--gpu h100") is None and "`gpus`" in pick.err
    assert pick("--gpu h100 --level cpu") is None and "no sm_90 kernels in mmcv" in pick.err


@pytest.fixture
def site(tmp_path, monkeypatch):
    """A published table, with no matrix file and no engine in reach."""
    lab = Lab(tmp_path / "elsewhere", MATRIX)
    older, newer = lab.find("py3.10", "2.0.1", "cpuops"), lab.find("py3.10", "2.1.2")
    lab.add(lab.smoke(cell=older), pushed(lab, older), lab.smoke(cell=newer))
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "table.json").write_bytes(to_json(lab.table()))
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/no.sock")
    return tmp_path / "site"


def test_from_a_path_what_can_be_pulled_comes_first(site, pick):
    for source in (site, site / "table.json", site.as_uri()):
        assert pick(f"--from {source}").endswith("cpuops")
    assert pick("--from site --torch 2.1").startswith("knowngood:")
    assert "never pushed" in pick.err


def test_from_a_url(site, pick, knowngood, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(http.server.SimpleHTTPRequestHandler, "log_message", lambda *_: None)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=site.parent)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        address = f"127.0.0.1:{server.server_port}"
        try:
            for path in ("site/table.json", "site/", "site", "site/index.html?gpu=8.0"):
                assert pick(f"--from http://{address}/{path}").endswith("cpuops")
            done = knowngood("pick", "--from", f"http://me:hunter2@{address}/gone.json?token=hunter2")
        finally:
            server.shutdown()
    assert done.code == 2
    assert "404" in done.err
    assert "hunter2" not in done.err


@pytest.mark.parametrize("image", ["--privileged", "a -v /:/host b@sha256:1", "a\nb", "", None])
def test_a_table_cannot_add_words_to_the_users_command(site, pick, image):
    table = json.loads((site / "table.json").read_text())
    for cell in table["cells"]:
        for item in cell["evidence"]:
            item["image"] = image
    (site / "table.json").write_text(json.dumps(table))
    assert pick("--from site") is None


def test_the_nearest_image_that_passed_a_check(many):
    def nearest(check, **near):
        choice = nearest_verified(many.table(), check, near)
        return choice and choice.row.id

    assert nearest(CAPABILITY, torch="1.12.1", python="3.9", cuda="11.3") == "py3.9-torch1.13.1-cu117"
    assert nearest(None, torch="1.12.1", python="3.10") == "py3.10-torch1.12.1-cu102"
    assert nearest(CAPABILITY, torch="1.12.1", mmcv="2.0.1").endswith("cpuops")
    assert nearest("mmseg-dataset-order", torch="1.12.1") is None
    assert nearest_verified(many.table(), CAPABILITY, {}, sm="8.0") is None


def test_a_driver_that_predates_the_gpu_leaves_no_candidate(knowngood, tmp_path):
    lab = Lab(
        tmp_path, '[[matrix]]\npython = "3.8"\ntorch = "1.4.0"\n[[matrix]]\npython = "3.12"\ntorch = "2.8.0"'
    )
    lab.add(*(each for cell in lab.plan.cells for each in (lab.smoke(cell=cell), pushed(lab, cell))))
    for level in ("gpu", "cpu"):
        done = knowngood("pick", "--gpu", "RTX 5090", "--driver", "565", "--level", level)
        assert (done.code, done.out) == (1, "") and "torch1.4" not in done.err
        assert "driver 565 predates RTX 5090 (sm_120), which needs 570 or later" in done.err
    done = knowngood("pick", "--gpu", "RTX 5090", "--level", "cpu")
    assert "needs driver 570 or later" in done.err


def test_an_untested_cell_that_the_driver_cannot_run_does_not_only_lack_a_test(knowngood, lab):
    lab.add(lab.smoke(), pushed(lab))
    done = knowngood("pick", "--gpu", "a100", "--driver", "470")
    assert "not tested on sm_80; needs driver 525.60.13 or later, not 470" in done.err


@pytest.mark.parametrize(
    ("arguments", "status", "said"),
    [
        (["--gpu", "GH200"], 1, "Arm hosts are not supported"),
        (["--gpu", "MI300X"], 2, "AMD GPUs and ROCm are not supported"),
        (["--cuda", "rocm6.2"], 2, "AMD GPUs and ROCm are not supported"),
    ],
)
def test_no_image_is_picked_for_hardware_that_is_not_supported(knowngood, lab, arguments, status, said):
    lab.add(lab.smoke(), lab.smoke("gpu", H100), pushed(lab))
    done = knowngood("pick", *arguments)
    assert (done.code, done.out) == (status, "") and said in done.err


@pytest.mark.parametrize("transport", ["NET/Socket", "NET/IB"])
def test_a_pass_over_sockets_is_no_proof_of_the_fast_path(pick, lab, transport):
    result = lab.smoke("multi-node-gpu")
    host = replace(result.host, machines=2, interconnects=("infiniband",))
    attempts = [replace(result.attempts[0], interconnect=Interconnect(transport, 1.2))]
    lab.add(replace(result, host=host, attempts=attempts), pushed(lab))
    assert pick("--gpu a100 --level multi-node-gpu") and f"over {transport} at 1.2 GB/s" in pick.err
    assert ("no proof of the fast path" in pick.err) == (transport == "NET/Socket")

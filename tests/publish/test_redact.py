import socket
from pathlib import Path

import msgspec
import pytest

from knowngood.core.model import Indexes, Plan
from knowngood.core.redact.variables import WITHHELD
from knowngood.evidence.model import Cause, CheckStatus, Table
from knowngood.evidence.record import RunSettings
from knowngood.evidence.redaction import redact
from publish.samples import row, run


@pytest.fixture(autouse=True)
def host_name(monkeypatch):
    monkeypatch.setattr(socket, "gethostname", lambda: "trainer7.lab.example")


def cleaned(text, plan=None):
    return redact(Table(cells=[row("failed", excerpt=text)]), plan).cells[0].excerpt


@pytest.mark.parametrize(
    ("text", "private"),
    [
        ("GET https://bob:hunter22@mirror.example.org/simple/ failed", "bob hunter22 mirror"),
        ("GET https://bob:p@ss/w0rd@mirror/simple/ failed", "bob w0rd mirror"),
        ("GET https://t0ken1234@github.com/a/b failed", "t0ken1234"),
        ("GET https://github.com/a.whl?sig=abcdef failed", "abcdef"),
        ("Authorization: Bearer abc.def\nfailed", "abc.def"),
        ("WANDB_API_KEY=0123abcd failed", "0123abcd"),
        ("{'password': 'two words'} failed", "two words"),
        ("['login', '--password', 'hunter22'] failed", "hunter22"),
        ("used ghp_" + "a1" * 18 + " and failed", "a1a1"),
        ("-----BEGIN RSA PRIVATE KEY-----\nMIIE\n-----END RSA PRIVATE KEY-----\nfailed", "MIIE"),
        ("pass\x1b[1mword=hunter22 failed", "hunter22"),
        ("on Trainer7, the test failed", "rainer7"),
        ("dgx-04:812:907 [1] NCCL WARN peer dgx-04 failed", "dgx-04"),
        ("[0]:\n  host      : dgx04\n  rank : 0 failed", "dgx04"),
        ("HTTPSConnectionPool(host='nexus', port=443) failed", "nexus"),
        ("The client socket has failed to connect to [dgx04]:29500", "dgx04"),
        ("Could not resolve host: nexus, failed", "nexus"),
        ("dial tcp: lookup nexus on 10.1.0.2:53 failed", "nexus 10.1.0.2"),
        ("node3.cluster.acme.com failed", "node3 acme"),
        ("torch.acme.com failed", "acme"),
        ("Connect to 192.168.7.21<4711> and 203.0.113.9:80 failed", "192.168 203.0"),
        ("GET https://conda.acme.com/key/opal/linux-64/ failed", "opal acme"),
        ("Max retries exceeded with url: /opal/simple/six/ and failed", "opal"),
        ("peer fd12:3456::7 failed", "fd12"),
        ('File "/home/alice/work/train.py" failed', "alice"),
        ("gcc -I/mnt/nfs/home/alice/include failed", "alice nfs"),
        ("open file:///Users/alice/x or /root/x failed", "alice root"),
    ],
)
def test_private_text_goes_and_the_rest_stays(text, private):
    result = cleaned(text)
    assert [word for word in private.split() if word in result] == []
    assert "failed" in result


@pytest.mark.parametrize(
    "text",
    [
        "RuntimeError: \"index_reduce_func_cuda_exclude_input_init\" not implemented for 'Long'",
        'File "/opt/env/lib/python3.10/site-packages/torch/nn/modules/module.py", line 1130, in forward',
        "nvidia-curand-cu12==10.3.2.106 and nvidia-cufft-cu11 10.9.0.58 need opencv-python 4.8.0.76",
        "No module named 'torchvision.io'; mmcv.fileio.io and torch.distributed.rpc.internal differ",
        "see https://github.com/pytorch/pytorch/issues/54245 and https://pytorch.org/docs",
        "see https://discuss.pytorch.org/t/nccl-hangs-at-start/1234",
        "c10::Error at 12:30:45 on tcp://127.0.0.1:29500, KeyError: 'x', tokenizer=bert",
        "no GPU on this host",
    ],
)
def test_what_explains_a_failure_is_left_alone(text):
    assert cleaned(text) == text


def test_secrets_that_only_the_spec_or_the_environment_reveal(monkeypatch):
    monkeypatch.setenv("CI_JOB_TOKEN", "zebra-quilt")
    plan = Plan(
        Path("/srv/team/m/matrix.toml"), (), indexes=Indexes(pypi="https://me:o%2Fpal@wheelhouse/simple")
    )
    result = cleaned("zebra-quilt o/pal o%2Fpal wheelhouse /srv/team/m/check.py", plan)
    assert result == "[redacted] [redacted] [redacted] [host] ./check.py"


def test_only_harmless_variables_keep_their_values():
    kept = {"NCCL_P2P_DISABLE": "1", "NCCL_CUMEM_HOST_ENABLE": "0", "NCCL_DEBUG": "INFO", "MY_SWITCH": "true"}
    private = {"DB": "zebra-quilt", "NCCL_COMM_ID": "dgx04:99", "TORCH_HOME": "/home/al/t", "PIN_KEY": "4711"}
    evidence = run("cpu", settings=RunSettings(env=kept | private), reason="cannot open zebra-quilt")
    (result,) = redact(Table(cells=[row("failed", evidence)])).cells[0].evidence
    assert result.settings.env == kept | dict.fromkeys(private, WITHHELD)
    assert result.reason == "cannot open [redacted]"


def test_every_field_of_free_text_is_cleaned():
    text = "/home/alice/x"
    check = CheckStatus(name="a", level="cpu", sm=None, core=True, status="failed", detail=text)
    cell = row(
        "failed",
        run("cpu", reason=text),
        reason=text,
        notes=[text],
        excerpt=text,
        log=text,
        level_reasons={"cpu": text},
        checks=[check],
        cause=Cause(cause=text, blame="code", fix=text),
    )
    assert b"alice" not in msgspec.json.encode(redact(Table(cells=[cell])))


def test_a_registry_stays_in_an_image_reference():
    image = "registry.example.org/team/images@sha256:" + "0" * 64
    (cell,) = redact(Table(cells=[row("passed", run("cpu", image=image), image=image)])).cells
    assert cell.image == cell.evidence[0].image == image

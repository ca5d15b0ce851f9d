import gzip
import io
import json
import random
import sys
import tracemalloc
from pathlib import Path

import pytest

from evidence.lab import CAPABILITY, DIGEST, V100, Lab
from knowngood.explain import LogFile, diagnose, scan, text
from knowngood.explain.images import nearest_image
from knowngood.importer.reports.environment import read_environment

LOGS = Path(__file__).parent.parent / "importer" / "reports" / "samples" / "logs"
INDEX_REDUCE = (LOGS / "founding-index-reduce.txt").read_text()
MATRIX = '[[matrix]]\npython = "3.8"\ntorch = ["1.12.1", "1.13.1", "2.1.2"]\n'


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
)
def test_encodings_and_windows_line_ends(knowngood, tmp_path, encoding):
    (tmp_path / "log").write_bytes(f"café\n{INDEX_REDUCE}".replace("\n", "\r\n").encode(encoding))
    done = knowngood("explain", "--json", "log")
    (finding,) = json.loads(done.out)["findings"]
    assert (done.code, finding["blame"], finding["line_number"]) == (0, "environment", 2)
    assert finding["line"] == INDEX_REDUCE.splitlines()[0]
    assert list(finding) == ["cause", "blame", "line", "line_number", "fix", "source", "wants"]


@pytest.mark.parametrize("stray", [b"\0" * 100, b"\x80\xff", "旋转检测".encode("gbk")])
def test_stray_bytes_do_not_change_how_the_rest_is_read(tmp_path, stray):
    (tmp_path / "log").write_bytes(stray + f"\n旋转 {INDEX_REDUCE}".encode())
    (finding,) = LogFile(str(tmp_path / "log")).diagnose().findings
    assert (finding.line_number, finding.line) == (2, f"旋转 {INDEX_REDUCE.splitlines()[0]}")


@pytest.mark.parametrize(("line_end", "number"), [("\r", 4), ("\n", 3)])
def test_a_carriage_return_counts_as_a_line_only_without_line_feeds(tmp_path, line_end, number):
    (tmp_path / "log").write_bytes(f"start\n 50%\r100%\n{INDEX_REDUCE}".replace("\n", line_end).encode())
    (finding,) = LogFile(str(tmp_path / "log")).diagnose().findings
    assert finding.line_number == number


@pytest.mark.parametrize("command", ["explain", "import"])
@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"\xef\xbb\xbf \r\n", "is empty"),
        (bytes(5000), "is binary"),
        (random.Random(0).randbytes(5000), "is binary"),
        (b"\xff\xfe" + random.Random(0).randbytes(5000), "is binary"),
        (gzip.compress(INDEX_REDUCE.encode()), "is binary"),
        (None, "cannot read log: No such file"),
    ],
    ids=["empty", "blank", "zeros", "random", "random-with-bom", "gzip", "missing"],
)
def test_input_that_is_not_text(knowngood, tmp_path, command, content, message):
    if content is not None:
        (tmp_path / "log").write_bytes(content)
    done = knowngood(command, "log")
    assert (done.code, done.out) == (2, "")
    assert message in done.err


def test_an_unknown_error_from_standard_input(knowngood, monkeypatch):
    log = b"step 1\nKeyError: 'img' \x1b]0;title\x07\nChildFailedError: \n"
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(log)))
    done = knowngood("explain", "-")
    assert done.code == 0
    assert "not one that knowngood knows" in done.out
    assert "line 2:\n  KeyError: 'img'" in done.out
    assert "\x1b" not in done.out


@pytest.mark.parametrize("separator", [b"\n", b" "])
def test_an_error_is_found_wherever_the_stream_is_cut(tmp_path, monkeypatch, separator):
    monkeypatch.setattr(text, "CHUNK", 20_000)
    error = b"\x1b[31mImportError\x1b[0m: libGL.so.1: cannot \x1b[1mopen\x1b[0m shared object file"
    for place in [*range(15_920, 16_020, 7), *range(19_920, 20_010, 3), 39_990]:
        before = (b"x" * 9 + separator) * (place // 10) + b" " * (place % 10)
        (tmp_path / "log").write_bytes(before + error + (separator + b"y" * 9) * 4000)
        (finding,) = LogFile(str(tmp_path / "log")).diagnose().findings
        assert (finding.id, finding.line_number) == ("opencv-system-library", before.count(b"\n") + 1)


def test_memory_does_not_grow_with_one_huge_line():
    diagnose(INDEX_REDUCE)
    tracemalloc.start()
    found = scan([*[b"x" * 250_000] * 80, b" " + INDEX_REDUCE.encode()])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found.findings[0].id == "index-reduce-int64"
    assert peak < 5_000_000


@pytest.fixture
def lab(tmp_path):
    lab = Lab(tmp_path, MATRIX)
    for cell in lab.plan.cells:
        fail = [CAPABILITY] if cell.torch == "1.12.1" else []
        lab.add(lab.build(cell=cell), lab.smoke(cell=cell, fail=fail), lab.push(DIGEST, cell=cell))
    return lab


def test_the_nearest_image_that_passed_the_check_is_named(knowngood, lab, tmp_path):
    (tmp_path / "log").write_text(f"PyTorch: 1.12.1\n{INDEX_REDUCE}")
    image = json.loads(knowngood("explain", "--json", "log").out)["image"]
    assert (image["cell"], image["image"], image["free_of_fault"]) == (lab.find("1.13.1").id, DIGEST, True)
    assert "on CPU only" in knowngood("explain", "log").out


@pytest.mark.parametrize("name", ["founding-radix-sort", "libgl-missing"])
def test_no_claim_is_made_without_a_check_that_could_have_failed(knowngood, lab, name):
    image = json.loads(knowngood("explain", "--json", LOGS / f"{name}.txt").out)["image"]
    assert image["free_of_fault"] is False
    assert "free of" not in image["note"]


def test_a_pass_on_the_logs_gpu_is_proof_of_a_gpu_fault(lab):
    lab.add(lab.smoke("gpu", V100, cell=lab.find("2.1.2")))
    (finding,) = diagnose((LOGS / "founding-radix-sort.txt").read_text())
    image = nearest_image(lab.table(), [finding], read_environment("GPU 0: Tesla V100\nPyTorch: 1.8.0\n"))
    assert (image.cell, image.level, image.free_of_fault) == (lab.find("2.1.2").id, "gpu", True)


def test_no_image_is_offered_for_a_bug_in_the_code(knowngood, lab):
    assert json.loads(knowngood("explain", "--json", LOGS / "founding-ddp-unused.txt").out)["image"] is None


def test_a_broken_matrix_does_not_hide_the_explanation(knowngood, lab):
    lab.file.write_text("")
    done = knowngood("explain", LOGS / "founding-index-reduce.txt")
    assert done.code == 0
    assert "1.13.0" in done.out
    assert "No image is suggested" in done.err


def test_the_table_explains_a_failed_cell(tmp_path):
    lab = Lab(tmp_path, f'{MATRIX}[smoke]\nrequire = ["{CAPABILITY}"]\n')
    row = lab.add(lab.build(), lab.smoke(fail=[CAPABILITY], detail=INDEX_REDUCE.splitlines()[0]))
    assert "torch 1.13" in row.cause.cause

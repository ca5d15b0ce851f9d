import json

import pytest

from knowngood.core.errors import InputError
from knowngood.matrix.parse import parse_spec
from knowngood.matrix.parse.model import MAX_CELLS
from knowngood.matrix.plan import load_plan
from matrices import FILE, refusal

BLOCK = '[[matrix]]\ntorch = "2.1.2"\n'


def test_all_mistakes_come_at_once_each_with_its_line():
    text = """gpus = ["A100", "H1000"]
[[matrix]]
pyton = "3.10"   # torch = "x"
torch = [
    "2.1.2",
    "two",
]
[[matrix]]
torch = "2.1.2"
mmcv_ops = "sorce"
[matrix.packages]
mmseg = "1.2.2"
[smoke]
require = ["index-reduce-int46"]
"""
    heading, *lines = refusal(text).splitlines()
    assert heading == "6 mistakes in matrix.toml"
    expected = {
        1: "H100?",
        3: "'python'?",
        6: "'two'",
        10: "'source'?",
        12: "'mmsegmentation'?",
        14: "int64'?",
    }
    for line, (number, words) in zip(lines, expected.items(), strict=True):
        assert line.startswith(f"matrix.toml:{number}: ") and words in line


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("python = 3.1", '"3.10"?'),
        ("python = []", "empty list"),
        ('python = "3.8, 3.9"', "each value of a list"),
        ('python = [["3.8", "3.9"]]', "not a list"),
        ("cuda = 12", "from '12.0' to '12.9'"),
        ('cuda = "gpu"', "'cpu'?"),
        ('mmcv = ">=9"', "no known mmcv"),
        ('cuda = ">=12"', "exact versions"),
        ("mmcv = 2", "'2.2.0'?"),
        ("mmcv = 2.1.0", "in quotes"),
        ("mmcv = \u201c2.1.0\u201d", "straight quotes"),
        ("needs_gpu = True", "lower case"),
        ('needs_gpu = "maybe"', "neither true nor false"),
        ("mmcv: 2.1.0", "key = value"),
        ('Torch = "2.2.0"', "torch is set twice"),
        ('torch = "2.2.0"', "set twice"),
        ('gpus = ["A100"]', "top of the file"),
        ('mmdet = "3.3.0"', "packages = { mmdet"),
        ('packages = ["mmdet"]', "must be one table"),
        ('packages = { mmcv-full = "1.7.2" }', "Set mmcv in the block"),
        ('packages = { a_b = "1", "A.B" = "2" }', "a-b is set twice"),
        ('packages = { numpy = ">=>1" }', "not a range"),
        ('packages = { torchaudio = "2.1.2+cu121" }', "Write '2.1.2'"),
        ('torchvision = "0.16.2+xpu"', "unknown build"),
        ('resolve_as_of = "01/02/2024"', "2023-09-20"),
        ('resolve_as_of = "2023-02-30"', "not a date"),
        ("[[exclude]]", "would remove every cell"),
        ("[smokes]", "'smoke'?"),
    ],
)
def test_a_mistake_gets_its_line_and_a_way_out(line, words):
    message = refusal(BLOCK + line + "\n")
    assert message.startswith("matrix.toml:3: ") and words in message


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "no [[matrix]]"),
        ('torch = "2.1.2"', "belongs under [[matrix]]"),
        ('[[matrix]]\npython = "3.10"', "names no torch"),
        ("matrix = 1", "must be a table"),
        ('[matrix]\ntorch = "2.1.2"\n[matrix]', "[[matrix]]"),
        (
            '[[matrix]]\ntorch = "2.1.2+cu121"\ncuda = "11.8"',
            "torch asks for cuda 12.1, but cuda only for 11.8",
        ),
        ('[[matrix]]\ntorch = "2.1.2+cu121"\ncuda = ["12.1", "cpu"]', "cuda asks for cuda cpu"),
        ('[[matrix]]\ntorch = "2.1.2+cu121"\ntorchvision = "0.16.2+cpu"', "make them agree"),
        (BLOCK + '[[exclude]]\ntorch = "2.*"', "remove every cell"),
        (BLOCK + '[[exclude]]\ntorch = ">=two"', "not a range"),
        pytest.param("a = " + "[" * 5000 + "]" * 5000, "nested too deeply", id="deep"),
        pytest.param("a = " + "9" * 5000, "too many digits", id="long"),
    ],
)
def test_mistakes_of_the_whole_file(text, words):
    assert words in refusal(text)


@pytest.mark.parametrize("tail", ["\nRUN id", " && id", ";id", "$(id)", "`id`", " --pre", "\\", '"', "/../x"])
@pytest.mark.parametrize(
    ("line", "value"),
    [
        ("python = {}", "3.10"),
        ("torch = {}", "2.1.2"),
        ("torchvision = {}", "0.16.2"),
        ("cuda = {}", "12.1"),
        ("mmcv = {}", "2.1.0"),
        ("packages.numpy = {}", "1.26.4"),
        ('packages.{} = "1.0"', "numpy"),
        ("base_image = {}", "ubuntu:22.04"),
        ("devel_image = {}", "ubuntu"),
        ("resolve_as_of = {}", "2024-01-01"),
    ],
)
def test_no_text_can_reach_a_dockerfile(line, value, tail):
    head = "[[matrix]]\n" if line.startswith("torch =") else BLOCK
    assert parse_spec(head + line.format(json.dumps(value)), FILE).blocks
    assert "matrix.toml:" in refusal(head + line.format(json.dumps(value + tail)))


def test_the_limit_is_checked_before_expanding():
    def axes(*sizes):
        return "".join(f"packages.p{i} = {[str(n) for n in range(size)]}\n" for i, size in enumerate(sizes))

    assert parse_spec(BLOCK + axes(1000, 200), FILE).blocks[0].size() == MAX_CELLS
    assert "200,001 cells" in refusal(BLOCK + axes(1000, 200) + BLOCK)
    assert "limit is 200,000" in refusal(BLOCK + axes(*[10] * 40))


def test_files_that_cannot_be_read(tmp_path):
    (tmp_path / "binary").write_bytes(bytes(range(256)))
    (tmp_path / "latin").write_bytes(BLOCK.encode() + b'[smoke]\nenv.A = "\xe9"')
    with (tmp_path / "huge").open("wb") as stream:
        stream.truncate(17 << 20)
    causes = {"absent": "no such", "": "directory", "binary": "not valid", "latin": "UTF-8", "huge": "16 MB"}
    for name, words in causes.items():
        with pytest.raises(InputError, match=words):
            load_plan(tmp_path / name)

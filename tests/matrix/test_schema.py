"""The schema against the parser, and against every matrix that the repository shows."""

import json
import re
from pathlib import Path

import pytest
import tomli
from click.testing import CliRunner
from jsonschema import Draft7Validator

from knowngood.cli import cli
from knowngood.core.errors import InputError
from knowngood.core.model import ALL_LEVELS, Indexes
from knowngood.matrix.parse import keys, parse_spec
from knowngood.matrix.schema import schema

ROOT = Path(__file__).parents[2]
SCHEMA = schema()
DEFINITIONS = SCHEMA["definitions"]
BLOCK = '[[matrix]]\ntorch = "2.1.2"\n'
KEYS = {
    "block": keys.BLOCK,
    "exclusion": keys.AXES,
    "smoke": keys.SMOKE,
    "check": keys.CHECK,
    "package": keys.PACKAGE,
    "indexes": Indexes.__struct_fields__,
}


def complaints(text):
    # Editors give a TOML date to the schema as text.
    data = json.loads(json.dumps(tomli.loads(text), default=str))
    return [error.message for error in Draft7Validator(SCHEMA).iter_errors(data)]


def parses(text):
    try:
        parse_spec(text, ROOT / "matrix.toml")
    except InputError:
        return False
    return True


def test_the_command_prints_a_valid_schema_that_completes_versions():
    printed = json.loads(CliRunner().invoke(cli, ["schema"]).stdout)
    Draft7Validator.check_schema(printed)
    for name, value in {
        "torch": "2.7.1",
        "cuda": "12.8",
        "gpu": "RTX 5090",
        "check_name": "empty-batch",
    }.items():
        assert value in printed["definitions"][name]["examples"]


def test_it_has_the_parsers_keys_and_describes_each():
    for table, expected in [(SCHEMA, keys.TOP), *((DEFINITIONS[name], KEYS[name]) for name in KEYS)]:
        assert set(table["properties"]) == set(expected)
        assert table["additionalProperties"] is False
        for key, value in table["properties"].items():
            assert (DEFINITIONS[key] if "$ref" in value else value)["description"]
    assert DEFINITIONS["level"]["enum"] == list(ALL_LEVELS)


@pytest.mark.parametrize(
    ("definition", "template"),
    [
        (DEFINITIONS["ops"], BLOCK + "ops = {}"),
        (DEFINITIONS["exclusion"]["properties"]["ops"]["anyOf"][0], BLOCK + "[[exclude]]\nops = {}"),
        (DEFINITIONS["package"]["properties"]["kernels"], BLOCK + "[package.x]\nkernels = {}"),
    ],
)
def test_it_has_the_parsers_choices(definition, template):
    with pytest.raises(InputError) as caught:
        parse_spec(template.format('"?"'), ROOT / "matrix.toml")
    assert f"Choose from {', '.join(definition['enum'])}." in caught.value.message


@pytest.mark.parametrize(
    ("name", "template"),
    [
        ("torch", "[[matrix]]\ntorch = {}"),
        *((key, BLOCK + key + " = {}") for key in ("python", "torchvision", "cuda", "resolve_as_of")),
        ("version", BLOCK + "mmcv = {}"),
        ("pattern", BLOCK + "[[exclude]]\ntorch = {}"),
        ("gpu", "gpus = {}\n" + BLOCK),
        ("check_name", BLOCK + "[smoke]\nrequire = {}"),
    ],
)
def test_both_accept_whatever_it_offers(name, template):
    for value in DEFINITIONS[name]["examples"]:
        text = template.format(json.dumps(value))
        assert parses(text) and not complaints(text), value


@pytest.mark.parametrize(
    "text",
    [
        '[matrix]\ntorch = [2.1, "2.1.2+cu118", ">=2.1,<2.5", "2.17.0rc1"]\npython = 3.10\ncuda = "cu118"',
        "resolve_as_of = 2023-09-20\ngpus = [8.6, 3090]\n" + BLOCK + "torchvision = false",
        BLOCK + 'packages = { "ray[tune]" = "*", numpy = ["<2", "===1.26.4"], flash-attn = "2.7.4.post1" }',
        BLOCK + '[[smoke.check]]\nname = "a"\ncommand = "true"\nargs = ["--steps", 2]',
    ],
)
def test_both_accept(text):
    assert parses(text) and not complaints(text)


@pytest.mark.parametrize(
    "text",
    [
        'gpus = "A100"',
        '[[matrix]]\npython = "3.10"',
        "[[matrix]]\ntorch = []",
        '[[matrix]]\ntorch = "latest"',
        *(BLOCK + line for line in ('cdua = "12.1"', 'cuda = "12"', 'gpus = "A100"', 'mmdet = "3.3.0"')),
        *(BLOCK + line for line in ('python = "3"', 'ops = "gpu"', 'resolve_as_of = "May"', "[[exclude]]")),
        *(
            BLOCK + f"[smoke]\n{line}"
            for line in ('levels = ["tpu"]', "timeout = 0", 'env = { "A B" = "1" }')
        ),
        BLOCK + '[[smoke.check]]\nname = "a"',
        BLOCK + '[[smoke.check]]\nname = "a"\nscript = "README.md"\ncommand = "true"',
        BLOCK + '[package.x]\nrev = "main"',
        BLOCK + '[indexes]\npypi = "example.org"',
    ],
)
def test_both_refuse(text):
    assert not parses(text) and complaints(text)


def test_it_accepts_every_matrix_of_the_repository():
    files = [ROOT / "matrix.toml", *ROOT.glob("examples/**/*.toml"), *ROOT.glob("tests/**/matrix.toml")]
    texts = [file.read_text() for file in files]
    for page in (ROOT / "README.md", *ROOT.glob("docs/**/*.md")):
        for text in re.findall(r"```toml\n(.*?)```", page.read_text(), re.DOTALL):
            if re.search(r"^\[+(matrix|exclude|smoke|indexes|package\.)", text, re.MULTILINE):
                completed = BLOCK + text if "[matrix." in text else text + BLOCK
                texts.append(text if "[matrix]" in text else completed)
    assert len(texts) > len(files) > 5
    assert {text: found for text in texts if (found := complaints(text))} == {}

"""What the redactor takes out of text that stays with the user, and what it leaves."""

import json
from pathlib import Path

import pytest

from knowngood.backends.building import debian
from knowngood.core.errors import InputError
from knowngood.core.model import Indexes
from knowngood.core.redact import redactor
from knowngood.core.redact.variables import is_secret
from knowngood.matrix.plan import plan_text

INDEXES = Indexes(
    conda="https://mirror.example/t/ab-12_Opal%2B9/conda-forge",
    pypi="https://ada:open%2Fsesame@mirror.example/simple",
    torch="http://other.example:8080/quartz/whl",
)


@pytest.mark.parametrize(
    ("text", "hidden"),
    [
        ("(https://mirror.example/t/ab-12_Opal+9/conda-forge/noarch/a)", "([conda index]/noarch/a)"),
        ("https://MIRROR.example:443/t/ab-12_Opal%2b9/conda-forge", "[conda index]"),
        ("https://mirror.example/t/********/conda-forge/noarch", "[conda index]/noarch"),
        ("no channel ab-12%5fOpal%252B9 here", "no channel [redacted] here"),
        ("https://ada:****@mirror.example/simple/six/?sig=1 said", "[pypi index]/six/ said"),
        ("open/sesame YWRhOm9wZW4vc2VzYW1l", "[redacted] [redacted]"),
        ("exceeded with url: /simple/six/ (Caused", "exceeded with url: [pypi index]/six/ (Caused"),
        ("exceeded with url: /quartz/files/a.whl (", "exceeded with url: [torch index]/.../a.whl ("),
        ("http://other.example:8080/quartz/files/a.whl#sha256=0", "[torch index]/.../a.whl"),
        ("lists/other.example:8080_quartz_whl_InRelease", "lists/[torch index]_InRelease"),
        ("https://unknown.example/t/opal/conda-forge", "https://unknown.example/t/[redacted]/conda-forge"),
    ],
)
def test_every_spelling_of_an_index_is_hidden(text, hidden):
    assert redactor(INDEXES, ()).hide(text) == hidden


@pytest.mark.parametrize(
    "text",
    [
        "conda-forge has no python 3.99; a simple fix is in /src/simple/a.py and /simple/b.py",
        "/opt/conda-forge/lib, quartz.whl and https://elsewhere.example/simple/six/",
        "the image mirror.example/team/debian:12 cannot be pulled",
        "http://other.example:9090/docs and error: expected token: ';'",
    ],
)
def test_the_words_of_a_path_stay_in_other_text(text):
    assert redactor(INDEXES, ()).hide(text) == text


def test_a_proxys_password_is_hidden_even_if_it_has_no_scheme(monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", "me:o%40pal@proxy.example:3128")
    assert redactor(Indexes(), ()).hide("me:o%40pal@proxy or o@pal") == "me:[redacted]@proxy or [redacted]"


def test_a_variable_is_hidden_when_it_is_escaped_split_or_cut():
    token, odd = "Zq81" + "opal7" * 6, 'op"al\\ä'
    env = {"A_TOKEN": token, "PASSWORD": odd, "KEY": "first-opal\nsecond-opal", "DB": "pg://u:opal1@db/x"}
    text = f"{json.dumps(odd)} {odd!r} second-opal opal1 {token[:20]}...\n{token[9:]} end {token[:12]}"
    hidden = redactor(Indexes(), env.items()).hide(text)
    assert hidden.replace("[redacted]", "X") == "\"X\" 'X' X X X\nX end X"


@pytest.mark.parametrize(
    ("name", "value", "secret"),
    [
        ("WANDB_API_KEY", "abc", True),
        ("DATABASE", "postgres://me:opal@db/x", True),
        ("HOOK", "https://hooks.example/services/T01/a8Kd93hfKs02mdJq7Lp1Xz", True),
        ("HUB", "hf_" + "a" * 30, True),
        ("USE_AUTH", "true", False),
        ("TOKENIZERS_PARALLELISM", "false", False),
        ("PYTORCH_CUDA_ALLOC_CONF", "max_split_size_mb:128", False),
        ("DATA", "/data/coco2017", False),
    ],
)
def test_which_variables_look_secret(name, value, secret):
    assert is_secret(name, value) is secret


@pytest.mark.parametrize(
    "text",
    [
        'base_image = "https://mirror.example/opal/x"\n[matrix]\ntorch = "2.1.2"',
        '[matrix]\ntorch = "2.1.2"\n[indexes]\n"https://mirror.example/opal/simple" = "pypi"',
        '[matrix]\ntorch = "2.1.2"\n[smoke.env]\n"HF_TOKEN=opal" = ""',
    ],
)
def test_a_mistake_in_the_matrix_file_is_shown_without_its_secret(text):
    with pytest.raises(InputError) as caught:
        plan_text(text, Path("matrix.toml"))
    assert "opal" not in caught.value.message


def test_the_home_made_base_image_names_no_private_path():
    assert "opal" not in debian.sources_list("https://mirror.example/opal/debian")
    plain = debian.sources_list("https://me:opal@mirror.example/debian")
    assert plain == "deb https://mirror.example/debian bookworm main\n"

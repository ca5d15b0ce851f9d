import json

import tomli
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from knowngood.core.errors import InputError
from knowngood.matrix.parse import keys
from knowngood.matrix.parse.lines import locate
from knowngood.matrix.plan import plan_text
from matrices import FILE
from properties import examples

seeded = settings(max_examples=examples(150), deadline=None, database=None)

SAMPLE = """gpus = ["V100", 'a100']  # [x] = "y"
[[matrix]]
python = [3.10, "3.8"]
"torch" = ["1.12.1", "2.1.2+cu121"]
packages = { mmdet = ["3.3.0"], numpy = '''1.26.4''' }
resolve_as_of = 2024-01-05
[[exclude]]
torch = ">=2,<3"
cuda = "11.*"
[smoke]
env.A = "1"
[[smoke.check]]
name = "x"
command = \"\"\"python -c 'pass'\"\"\"
"""

versionish = st.from_regex(
    r"(v|cu|==|>=)?[0-9]{1,2}(\.[0-9*]{1,2}){0,3}(rc1|\.post1|\+cu1[0-9]{1,2})?", fullmatch=True
)
scalars = st.one_of(
    (versionish | st.text(max_size=12) | st.sampled_from(["auto", "none", "cpu", "*"])).map(
        lambda text: json.dumps(text, ensure_ascii=False)
    ),
    st.sampled_from(
        ["true", "false", "3.10", "-1", "0x10", "inf", "nan", "1e9", "2024-01-05", "07:32:00", "{}"]
    ),
)
values = scalars | st.lists(scalars, max_size=3).map(lambda items: f"[{', '.join(items)}]")
places = st.sampled_from(
    [
        *(f"{key} = @\n[matrix]\ntorch = 2.1" for key in keys.TOP),
        "[matrix]\ntorch = @",
        *(f"[matrix]\ntorch = 2.1\n{key} = @" for key in (*keys.BLOCK, "packages.mmdet", "packages.x")),
        *(f"[matrix]\ntorch = 2.1\n[exclude]\n{key} = @" for key in (*keys.AXES, "packages.mmdet")),
        *(f"[matrix]\ntorch = 2.1\n[smoke]\n{key} = @" for key in keys.SMOKE),
        *(f"[matrix]\ntorch = 2.1\n[smoke.check]\n{key} = @" for key in keys.CHECK),
        "[matrix]\ntorch = 2.1\n[indexes]\npypi = @",
    ]
)


def plans_or_names_the_file(text):
    try:
        assert plan_text(text, FILE).cells
    except InputError as error:
        assert "matrix.toml" in error.message


@seed(1)
@settings(seeded, max_examples=examples(400))
@given(places, values)
def test_any_value_at_any_key_gives_a_plan_or_an_input_error(place, value):
    plans_or_names_the_file(place.replace("@", value))


@seed(2)
@settings(seeded, max_examples=examples(400))
@given(st.integers(0, len(SAMPLE)), st.integers(0, 6), st.text("[]{}=,.\"'#\\\n\t a1*+\0é", max_size=3))
def test_a_damaged_file_gives_a_plan_or_an_input_error(start, length, inserted):
    plans_or_names_the_file(SAMPLE[:start] + inserted + SAMPLE[start + length :])


DECOYS = [
    "",
    "# python = [ \"'",
    'd@ = """\n[[matrix]]\npython = "1" \\"""\n"""""',
    "d@ = '''\n[[matrix]] '' \n'''",
    'd@ = [\n [1, "]"], # ]\n { python = "#" },\n]',
    "d@.'python' = 1979-05-27 07:32:00.5",
    "\"d@ = [\" = 'C:\\'",
]


@seed(3)
@seeded
@given(st.lists(st.lists(st.sampled_from(DECOYS), max_size=4), min_size=1, max_size=4))
def test_lines_are_found_among_any_other_toml(blocks):
    text, expected = "", {}
    for index, decoys in enumerate(blocks):
        text += "[[matrix]]\n" + "".join(line.replace("@", str(n)) + "\n" for n, line in enumerate(decoys))
        line = text.count("\n") + 1
        text += "python = [\n3.10,\n'3.9']\n[matrix . packages]\nx = 1\n"
        expected[("matrix", index, "python")] = line
        expected[("matrix", index, "python", 1)] = line + 2
        expected[("matrix", index, "packages", "x")] = line + 4
    assert len(tomli.loads(text)["matrix"]) == len(blocks)
    assert expected.items() <= locate(text).items()


@seed(4)
@seeded
@given(st.data())
def test_spelling_never_changes_the_plan(data):
    def pick(*forms):
        return data.draw(st.sampled_from(forms))

    python, torch, cuda = pick("3.8", "3.10", "3.12"), pick("1.10.2", "2.1.2", "2.10.0"), pick("10.2", "12.1")
    label, short = "cu" + cuda.replace(".", ""), torch.rpartition(".")[0]
    forms = {
        "python": pick(python, f'"{python}"', f'"PY{python.replace(".", "")}"'),
        "torch": pick(short, f"'{torch}'", f'"{torch}+{label}"', f'" V{short}.* "'),
        "cuda": pick(cuda, f'"{label}"', f'"{cuda}.0"', f'"Cuda {cuda}"'),
    }
    lines = [
        pick(key, key.upper(), f'"{key}"')
        + pick("=", " = ", "\t=\t")
        + pick(form, f"[{form}]", f"[{form},{form},]")
        for key, form in data.draw(st.permutations(list(forms.items())))
    ]
    typed = pick("", "\ufeff") + pick("\n", "\r\n", " # é\n\n").join([pick("[matrix]", "[[MATRIX]]"), *lines])
    clean = f'[[matrix]]\npython = ["{python}"]\ntorch = ["{torch}"]\ncuda = ["{cuda}"]'
    assert plan_text(typed, FILE) == plan_text(clean, FILE)

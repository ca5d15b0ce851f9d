"""The strategy of ``fix``, and the edits of a matrix's text."""

import pytest
import tomli

from knowngood.core.errors import InputError
from knowngood.search.descent import Failure
from knowngood.search.edits import Change, Edit, MatrixText
from knowngood.search.repair import MOST_ROUNDS, repair


def change(name, after="*", before=None, **fields):
    key = name if isinstance(name, tuple) else ("packages", name)
    return Change((Edit(key, before, after),), "why", **fields)


class Workshop:
    """``fails`` gives the error for a set of added packages, and ``cures`` what to try for each error."""

    def __init__(self, fails, cures):
        self.fails, self.cures, self.built = fails, cures, []

    def lock(self, changes):
        return dict.fromkeys(names(changes), "1")

    def test(self, changes):
        if (added := set(names(changes))) not in self.built:
            self.built.append(added)
        error = self.fails(added)
        return error and Failure(error, stage="lock" if "conflict" in error else "check", signature=error)

    def remedies(self, changes, failure):
        return ([it if isinstance(it, Change) else change(it)] for it in self.cures(failure.reason))

    def is_final(self, changes, failure):
        return failure.reason == "typo"


def names(changes):
    return [each.edits[0].key[-1] for each in changes]


def test_an_edit_that_leaves_the_failure_as_it_was_is_not_built_upon():
    workshop = Workshop(lambda it: None if "b" in it else "x", lambda _: "ab")
    assert names(repair((), workshop).changes) == ["b"]
    assert workshop.built == [set(), {"a"}, {"b"}]


def test_an_edit_that_a_later_one_made_needless_is_dropped():
    workshop = Workshop(lambda it: None if "b" in it else "y" if it else "x", {"x": "a", "y": "b"}.get)
    assert names(repair((), workshop).changes) == ["b"]


def test_an_edit_that_the_lock_shows_to_be_needed_costs_no_further_build():
    cures = {"x": [change("a", needed_with={"a": None})], "y": "b"}
    workshop = Workshop(lambda it: "x" if "a" not in it else None if "b" in it else "y", cures.get)
    assert names(repair((), workshop).changes) == ["a", "b"]
    assert workshop.built == [set(), {"a"}, {"a", "b"}]


def test_another_remedy_comes_before_mending_the_lock_that_the_first_one_broke():
    errors = {(): "x", ("a",): "conflict"}
    workshop = Workshop(lambda it: errors.get(tuple(it)), {"x": "ab", "conflict": "c"}.get)
    assert names(repair((), workshop).changes) == ["b"]


def test_a_lock_that_an_edit_broke_is_mended_from_its_latest_failure():
    errors = {"": "x", "a": "conflict", "ab": "second conflict"}
    cures = {"x": "a", "conflict": "bz", "second conflict": "c"}
    workshop = Workshop(lambda it: errors.get("".join(sorted(it))), cures.get)
    repair((), workshop)
    assert workshop.built[:4] == [set(), set("a"), set("ab"), set("abc")]


def test_it_turns_back_from_a_dead_end_and_never_reports_where_a_guess_led():
    errors = {frozenset(): "x", frozenset("a"): "y", frozenset("ag"): "z", frozenset("b"): "w"}
    cures = {"x": "ab", "y": [change("g", is_guess=True)], "z": [change("h", is_guess=True)], "w": ""}
    workshop = Workshop(lambda it: errors[frozenset(it)], cures.get)
    found = repair((), workshop)
    assert (names(found.changes), found.failure.reason, workshop.built[-1]) == (["a"], "y", {"b"})


def test_it_does_not_turn_back_from_a_fault_of_the_code():
    workshop = Workshop(lambda it: "typo" if it else "x", {"x": "ab", "typo": ""}.get)
    found = repair((), workshop)
    assert (names(found.changes), found.failure.reason, workshop.built) == (["a"], "typo", [set(), {"a"}])


def test_such_a_fault_is_not_reported_once_an_edit_has_mended_it():
    workshop = Workshop(lambda it: "y" if it else "typo", {"typo": "a", "y": ""}.get)
    assert repair((), workshop).failure.reason == "y"


def test_it_ends_although_each_edit_brings_a_new_failure():
    workshop = Workshop(lambda it: f"e{len(it)}", lambda error: [error])
    assert repair((), workshop).is_cut_short
    assert len(workshop.built) == MOST_ROUNDS


LAYOUTS = {
    "inline": '[[matrix]]\ntorch = "1.12.1"  # mine\npackages = { "Ray[tune]" = "1.0" }  # too\n',
    "table": '[matrix]\ntorch = ["1.12.1"]  # mine\n\n[matrix.packages]\n"ray[tune]" = "1.0"  # too\n',
    "dotted": 'matrix.torch = "1.12.1"  # mine\nmatrix.packages."ray[tune]" = "1.0"  # too\n',
}
CHECK = '\n[[smoke.check]]\nname = "t"\ncommand = "true"\nfiles = "a.py"\n'


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_kind_of_edit_reaches_its_key_and_keeps_the_comments(tmp_path, layout):
    (file := tmp_path / "matrix.toml").write_text(f'apt = "git"  # top\n{LAYOUTS[layout]}{CHECK}')
    changes = [
        change("ray", "2.0"),
        change("timm"),
        change(("torch",), "2.1.2", "1.12.1"),
        change(("python",), "3.10"),
        change(("apt",), "libsndfile1"),
        change(("package", "ops", "env", "CC"), 'g"cc'),
        change(("package", "ops", "build_requires"), "cmake"),
        change(("smoke", "check", "t", "files"), "b.py"),
    ]
    text = MatrixText(file).edited(0, changes)
    found = tomli.loads(text)
    block = found["matrix"][0] if layout == "inline" else found["matrix"]
    assert {name.lower(): it for name, it in block["packages"].items()} == {"ray[tune]": "2.0", "timm": "*"}
    assert (block["torch"] in ("2.1.2", ["2.1.2"]), block["python"]) == (True, "3.10")
    assert found["apt"] == ["git", "libsndfile1"]
    assert found["package"] == {"ops": {"env": {"CC": 'g"cc'}, "build_requires": ["cmake"]}}
    assert found["smoke"] == {"check": [{"name": "t", "command": "true", "files": ["a.py", "b.py"]}]}
    assert all(comment in text for comment in ("# top", "# mine", "# too"))


def test_other_cells_and_blocks_are_left_as_they_are(tmp_path):
    text = 'apt = ["git"]\n[[matrix]]\ntorch = "2.1"\n[[matrix]]\ntorch = "2.2"\npython = [3.9, 3.10]\n'
    (file := tmp_path / "matrix.toml").write_text(text)
    changes = [change(("python",), "3.11", "3.10"), change(("apt",), "sox")]
    assert tomli.loads(MatrixText(file).edited(1, changes)) == {
        "apt": ["git"],
        "matrix": [{"torch": "2.1"}, {"torch": "2.2", "python": [3.9, "3.11"], "apt": ["git", "sox"]}],
    }


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_the_file_keeps_its_encoding_line_ends_and_mode(tmp_path, encoding):
    text = '# café\r\n[[matrix]]\r\ntorch = "2.1"\r\n'
    (real := tmp_path / "real.toml").write_bytes(text.encode(encoding))
    real.chmod(0o600)
    (file := tmp_path / "matrix.toml").symlink_to(real)
    matrix = MatrixText(file)
    matrix.write(matrix.edited(0, [change(("python",), "3.9")]))
    assert real.read_bytes() == f'{text}python = "3.9"  # fix: why\r\n'.encode(encoding)
    assert (file.is_symlink(), real.stat().st_mode & 0o777) == (True, 0o600)


def test_a_file_that_the_user_has_edited_meanwhile_is_not_written_over(tmp_path):
    (file := tmp_path / "matrix.toml").write_text('[[matrix]]\ntorch = "2.1"\n')
    matrix = MatrixText(file)
    file.write_text("# new\n")
    with pytest.raises(InputError, match="edited during the search"):
        matrix.write(matrix.text)
    assert file.read_text() == "# new\n"

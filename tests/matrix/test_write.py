import tomli

from knowngood.matrix.write import comment, matrix_block


def test_a_block_keeps_the_order_of_its_keys_and_leaves_out_those_not_given() -> None:
    text = matrix_block(
        {"torch": "2.1.2", "cuda": None, "packages": {"a[b]": "1"}, "apt": [], "needs_gpu": True},
        {"torch": "setup.py:3"},
    )
    assert text.splitlines() == [
        "[[matrix]]",
        'torch = "2.1.2"  # setup.py:3',
        'packages = { "a[b]" = "1" }',
        "apt = []",
        "needs_gpu = true",
    ]
    assert matrix_block({"packages": {}}) == "[[matrix]]"


def test_a_long_list_of_packages_becomes_a_table_with_the_same_meaning() -> None:
    keys = {"packages": {"numpy": "1.26.4", "ruamel.yaml": "*"}, "torch": "2.1.2"}
    text = matrix_block(keys, width=30)
    assert "[matrix.packages]" in text
    assert tomli.loads(text) == tomli.loads(matrix_block(keys)) == {"matrix": [keys]}


def test_any_text_stays_text() -> None:
    odd = 'a"\\\n[x]\x7f\x1b\x00 é'
    text = matrix_block({odd: odd, "apt": (odd,), "packages": {odd: odd}}, {odd: odd})
    assert tomli.loads(f"{comment(odd)}\n{text}") == {
        "matrix": [{odd: odd, "apt": [odd], "packages": {odd: odd}}]
    }

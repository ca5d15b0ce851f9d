import random

from knowngood.search.descent import Failure, descend
from knowngood.search.fixes import VersionFix, learn

ALIAS = "File \"/p/site-packages/widget/a.py\"\nAttributeError: module 'numpy' has no attribute 'float'"


class FakeTester:
    """A candidate is (widget, numpy). Without a pin, numpy locks to 2.0."""

    def __init__(self, fails, has_remedy=True):
        self.fails, self.has_remedy, self.built = fails, has_remedy, []

    def id(self, candidate):
        return "-".join(filter(None, candidate))

    def pins(self, candidate):
        return {
            name: version for name, version in zip(("widget", "numpy"), candidate, strict=True) if version
        }

    def objection(self, candidate):
        return None

    def remedied(self, candidate, fixes):
        return (candidate[0], "1.23.5") if self.has_remedy else None

    def lock(self, candidate):
        return {"numpy": "2.0"} | self.pins(candidate)

    def test(self, candidate):
        self.built.append(self.id(candidate))
        versions = self.lock(candidate)
        text = self.fails(versions)
        return Failure(text, learn(self.id(candidate), text, versions, ["widget"])) if text else None


def steps(tester, *widgets):
    return [step for _, step in descend([(widget, None) for widget in widgets], tester)]


def test_with_no_lesson_it_builds_each_cell_down_to_the_first_that_passes():
    rng = random.Random(16)
    for _ in range(100):
        widgets = [str(number) for number in range(12, 0, -1)]
        good = rng.sample(widgets, rng.randrange(3))
        tester = FakeTester(lambda it, good=good: None if it["widget"] in good else "wrong values")
        found = steps(tester, *widgets)
        last = min(map(widgets.index, good), default=len(widgets) - 1)
        assert tester.built == widgets[: last + 1]
        assert [step.id for step in found if step.reason is None] == ([widgets[last]] if good else [])


def test_a_known_remedy_is_tried_next():
    tester = FakeTester(lambda it: ALIAS if it["numpy"] == "2.0" else None)
    assert steps(tester, "3", "2")[-1].reason is None
    assert tester.built == ["3", "3-1.23.5"]


def test_a_cell_that_the_same_cause_dooms_is_not_built_but_its_remedy_is():
    tester = FakeTester(
        lambda it: ALIAS if it["numpy"] == "2.0" else "wrong" if it["widget"] == "3" else None
    )
    found = steps(tester, "3", "2")
    assert tester.built == ["3", "3-1.23.5", "2-1.23.5"]
    assert (found[2].id, found[2].built) == ("2", False)
    assert "numpy<1.24" in found[2].reason


def test_a_remedy_that_does_not_help_is_tried_once():
    tester = FakeTester(lambda _: ALIAS)
    assert all(step.reason for step in steps(tester, "3"))
    assert tester.built == ["3", "3-1.23.5"]


def test_a_later_release_of_the_code_at_fault_may_be_mended_and_is_built():
    tester = FakeTester(lambda it: ALIAS if it["widget"] == "2" else None, has_remedy=False)
    assert steps(tester, "2", "1", "3")[-1].reason is None
    assert tester.built == ["2", "3"]


def test_an_earlier_release_may_not_yet_need_the_newer_dependency():
    text = "widget/a.py\nAttributeError: module 'PIL.Image' has no attribute 'Resampling'"
    (fix,) = learn("cell", text, {"widget": "2", "pillow": "8.0"}, ["widget"])
    assert [fix.applies_to({"widget": widget, "pillow": "9.0"}) for widget in "123"] == [False, True, True]
    assert not fix.applies_to({"widget": "2", "pillow": "9.1"})


def test_a_version_that_is_not_known_yet_dooms_nothing():
    fix = VersionFix("cause", "numpy", "<2", "2.0", "cell", {"widget": "2"})
    assert fix.applies_to({"numpy": "2.1", "widget": "2"})
    assert not any(map(fix.applies_to, [{"widget": "2"}, {"numpy": "2.1"}, {"numpy": "*", "widget": "2"}]))

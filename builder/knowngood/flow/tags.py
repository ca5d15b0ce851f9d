"""Which image has the tag ``knowngood:<cell id>``: the last that passed, and with none, the newest build."""

from collections import defaultdict
from collections.abc import Sequence

from knowngood.evidence.criteria import PassCriteria
from knowngood.evidence.levels import as_last_tested, join
from knowngood.evidence.model import TROUBLE
from knowngood.evidence.record import Image, Result
from knowngood.evidence.table import row_of
from knowngood.evidence.verdict import Query, verdict
from knowngood.flow.journal import Journal
from knowngood.flow.session import Session
from knowngood.trials.backend import Backend


def update(session: Session, backend: Backend, journal: Journal, made: Result) -> bool:
    """Puts the tag where it belongs. Gives whether that is on ``made``, the image that is being worked on."""
    if made.image is None or made.subject != "image" or made.image.is_existing:
        return False
    row = row_of(session.plan, journal.history())
    passed = _passed(journal.results, session.criteria)
    if verdict(row.cell_evidence, Query(content=made.image.content, subject="image")).works:
        named = backend.tag(journal.cell, [made.image, *passed], ())
    else:
        # The tag may be on an earlier pass than the last, if the user went back to that source.
        named = backend.tag(journal.cell, [*passed, made.image], {image.content for image in passed})
    return named == made.image.content


def _passed(results: Sequence[Result], criteria: PassCriteria) -> list[Image]:
    """The cell's images that passed all their tests, the last tested first, whichever source they hold."""
    images: dict[str, Image] = {}
    groups: dict[str, dict[object, list[Result]]] = defaultdict(lambda: defaultdict(list))
    for result in sorted(results, key=lambda result: result.time):
        if result.stage == "smoke" and result.subject == "image" and (image := result.image):
            images.pop(image.content, None)
            images[image.content] = image
            groups[image.content][result.level, result.host.id, result.host.gpu].append(result)

    def has_passed(image: Image) -> bool:
        """An edit of a check makes a pass stale, and it is still the last pass."""
        tests = [join(group, criteria) for group in groups[image.content].values()]
        if any(test.conclusion.status in TROUBLE or test.in_doubt for test in tests):
            return False
        lasts = (as_last_tested(group, criteria) for group in groups[image.content].values())
        return {last.status for last in lasts if last} == {"passed"}

    return list(filter(has_passed, reversed(images.values())))

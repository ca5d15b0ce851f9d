"""Pushes the images that passed, and records where they went."""

from collections.abc import Callable

import docker
from msgspec.structs import replace

from knowngood.backends.docker.registry import ImageGone, push_image
from knowngood.core.model import Plan
from knowngood.evidence import store
from knowngood.evidence.model import Row, Table
from knowngood.evidence.record import Result
from knowngood.evidence.verdict import Ask, verdict


def proven_contents(row: Row) -> dict[str, bool]:
    """Each content of the cell that passed, and whether it is the one that the table names for the cell."""
    passed = {item.content: item.image for item in row.evidence if item.status == "passed" and item.content}
    return {
        content: image == row.image
        for content, image in passed.items()
        if verdict(row, Ask(content=content)).works
    }


def push_passed(
    client: docker.DockerClient,
    plan: Plan,
    table: Table,
    repository: str,
    note: Callable[[str], None],
) -> list[Result]:
    """Returns the new records. Each is saved as soon as its push is checked, so a repeat goes on from it."""
    results_of = store.reader(plan.results_dir)
    ids = {cell.id: cell.ids for cell in plan.cells}
    records = []
    for row in table.cells:
        contents = proven_contents(row)
        results = sorted(results_of(ids[row.id]).results, key=lambda r: (r.time, r.id)) if contents else []
        for content, is_main in contents.items():
            past = [r for r in results if r.image and r.image.content == content]
            tested = next(r for r in reversed(past) if r.stage == "smoke" and r.recipe)
            assert tested.image
            pushes = [r.image.pushed for r in past if r.image and r.image.pushed]
            known = pushes[-1] if pushes else None
            note(f"{row.id}: checking {repository}")
            try:
                image = push_image(
                    client, replace(tested.image, pushed=known), repository, row.id, verified=is_main
                )
            except ImageGone as gone:
                note(f"{row.id}: not pushed: {gone.message}. `knowngood run --only {row.id}` makes it again.")
                continue
            note(f"{row.id}: {image.pushed}")
            if image.pushed != known or not any(r.stage == "push" for r in past):
                record = Result(
                    cell=row.id,
                    inputs=tested.inputs,
                    recipe=tested.recipe,
                    environment=tested.environment,
                    stage="push",
                    image=image,
                    versions=tested.versions,
                )
                store.save(plan.results_dir, store.stamped(record, results))
                records.append(record)
    return records

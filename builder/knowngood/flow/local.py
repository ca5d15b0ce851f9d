"""A run on this host's engine."""

import contextlib
import itertools
from collections.abc import Iterator

import docker

from knowngood.backends.docker import leftovers, storage
from knowngood.backends.docker.client import connect, inspect_image
from knowngood.backends.docker.images.builder import REPOSITORY
from knowngood.core import processes
from knowngood.core.files import scratch_dir
from knowngood.core.model import Cell, Plan
from knowngood.flow import Goal, run_cell, space
from knowngood.flow.display import Display
from knowngood.flow.journal import Journal
from knowngood.flow.schedule import sharing_order, work_through
from knowngood.flow.stages import Options, Stages
from knowngood.trials.machine import detect


@contextlib.contextmanager
def session(plan: Plan, options: Options, engine: bool, cells: int) -> Iterator[tuple[Stages, Display]]:
    """Clears what a killed run left behind, and leaves nothing behind itself."""
    client = connect() if engine else None
    scratch_dir()  # Holding one tells `clean` that the caches are in use.
    with Display(cells) as display:
        if client and (count := leftovers.sweep(client)):
            display.say(f"removed {count} containers and networks that an earlier run left")
        try:
            yield Stages(plan, options, client, detect(client), display.say), display
        except BaseException:
            processes.stop_all()
            if client:
                leftovers.stop_own(client)
            raise


def run_locally(plan: Plan, options: Options, goal: Goal) -> list[Journal]:
    cells = sorted((cell for cell in plan.cells if cell.status == "possible"), key=sharing_order)
    if not cells:
        return []
    with session(plan, options, goal != "render", len(cells)) as (stages, display):
        if goal != "render":
            wanted = [cell for cell in cells if not stages.lacks_gpu_for(cell)]
            _foresee_disk(stages.client, wanted, options.drop, display)

        def work(journal: Journal) -> None:
            run_cell(stages, journal, goal)

        if not options.drop:
            return work_through(cells, stages, display, options.jobs + stages.test_slots, work)
        journals = []
        for _, sharing in itertools.groupby(cells, lambda cell: (cell.cuda, cell.torch, cell.python)):
            journals += work_through(list(sharing), stages, display, 1, work)
            stages.dropper.free_layers()
        return journals


def _foresee_disk(client: docker.DockerClient, cells: list[Cell], drop: bool, display: Display) -> None:
    unbuilt = [cell for cell in cells if not inspect_image(client, f"{REPOSITORY}:{cell.id}")]
    if not unbuilt:
        return
    needed, free = space.needed(unbuilt, drop, storage.is_containerd(client)), space.free(client)
    message = f"images to build: {len(unbuilt)}; they need up to about {needed / space.GB:.0f} GB"
    if free is None:
        display.say(message)
    elif needed > free and not drop:
        display.say(
            f"{message}, and only {free / space.GB:.0f} GB are free: --drop keeps one at a time", "yellow"
        )
    else:
        display.say(f"{message} of the {free / space.GB:.0f} GB that are free")

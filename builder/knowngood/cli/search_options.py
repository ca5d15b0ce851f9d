"""What ``bisect``, ``find``, ``fix`` and ``compare`` have in common."""

import contextlib
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import click

from knowngood.backends.slurm.options import SbatchOptions
from knowngood.cli.backends import opener
from knowngood.cli.options import F, backend_option, host_option, matrix_options, slurm_option
from knowngood.core.errors import HostError
from knowngood.core.model import ALL_LEVELS, SHARED_GPU, Level, Plan, SmokeSettings, is_gpu_level
from knowngood.facts import packages
from knowngood.facts.gpus import check_gpu, find_gpu, gpu_name
from knowngood.flow.display import Display
from knowngood.flow.prober import Prober
from knowngood.flow.session import Options
from knowngood.matrix.parse import versions
from knowngood.pick.choose import Want
from knowngood.search.blocks import OWN_KEYS
from knowngood.search.find import Goal
from knowngood.trials.machine import detect, own_driver
from knowngood.trials.plan import shape

_this_host = cache(detect)  # It runs nvidia-smi, and choosing a level asks about the GPUs many times.


max_builds_option = click.option(
    "--max-builds", type=click.IntRange(min=0), metavar="N", help="Build at most so many cells."
)


def search_options(function: F) -> F:
    """Adds ``file`` and ``only`` to ``place_options``."""
    return matrix_options(place_options(function))


def _gpu(_context: click.Context, _parameter: click.Parameter, name: str | None) -> str | None:
    if name is not None:
        check_gpu(name)
    return name


gpu_option = click.option(
    "--gpu", metavar="NAME", callback=_gpu, help="As a100, 3090 or sm_86.  [default: this host's]"
)
level_option = click.option(
    "--level", type=click.Choice(ALL_LEVELS, case_sensitive=False), help="Test at this level."
)


def place_options(function: F) -> F:
    """Adds ``level``, ``as_json``, and the fields of ``Place``."""
    options = (
        click.option("--json", "as_json", is_flag=True, help="Print the answer as JSON."),
        click.option("--retest", is_flag=True, help="Test again, whatever results are stored."),
        host_option,
        slurm_option,
        backend_option("Where cells are provided and tested."),
        gpu_option,
        level_option,
    )
    for option in options:
        function = option(function)
    return function


def searched_name(typed: str) -> str:
    """The canonical name of a package, or ``python`` or ``cuda``."""
    said = packages.meant_name(typed.strip().lower().replace("_", "-"))
    return said if said in OWN_KEYS else versions.package_name(said)


class Place(NamedTuple):
    """Where a search tests."""

    backend: str
    slurm: str | None
    host: str | None
    gpu: str | None
    retest: bool

    def gpus(self) -> list[str | None]:
        """The compute capability of each GPU that a test may use. Under a scheduler, only a job knows it."""
        asked = find_gpu(self.gpu).sm if self.gpu else None
        if self.slurm is not None:
            return [asked] * (SbatchOptions.parse(self.slurm).gpu_count or 0)
        machine = _this_host()
        if machine.no_gpu and machine.no_gpu.status == "error":
            raise HostError(machine.no_gpu.reason, "To search on the CPU alone, pass --level cpu.")
        return [gpu.sm for gpu in machine.gpus if asked in (None, gpu.sm)]

    def lack(self, level: Level, smoke: SmokeSettings) -> str | None:
        """Why no cell can be tested at this level here."""
        if level not in smoke.levels:
            return f"[smoke] levels leaves out {level}"
        if not is_gpu_level(level) or self.slurm is not None:
            return None
        nodes, ranks = (1, 1) if level == SHARED_GPU else shape(level, smoke)
        if len(self.gpus()) >= nodes * ranks:
            return None
        kind = gpu_name(None, find_gpu(self.gpu).sm) if self.gpu else "GPU"
        return f"the level {level} needs {nodes * ranks} x {kind}, and this host has {len(self.gpus())}"

    def goal(self, level: Level | None, max_builds: int | None, smoke: SmokeSettings) -> Goal:
        gpus = self.gpus() if level is None or level.endswith("gpu") or self.gpu else []
        sms = (find_gpu(self.gpu).sm,) if self.gpu else tuple(dict.fromkeys(filter(None, gpus)))
        want = Want(
            sms=sms,
            driver=own_driver(sms[0]) if sms and self.slurm is None else None,
            # A scheduler's GPU is not known yet, so the level has to ask for one.
            level=level or ("gpu" if gpus and not sms else None),
            subject="folder" if self.backend == "folder" else "image",
        )
        lack = self.lack(want.proof_level, smoke)
        return Goal(want, level, max_builds, lack and f"no stored result proves it, and {lack}")

    @contextlib.contextmanager
    def prober(self, plan: Plan, named: bool, all_checks: bool = False) -> Iterator[Prober]:
        """``named`` and ``all_checks`` are as in ``Options``."""
        options = Options(retest=self.retest, named=named or self.slurm is not None, all_checks=all_checks)
        open_backend = opener(self.backend, self.host, self.slurm, plan.folder)
        with Display(None) as display, open_backend(plan.indexes, display.say) as backend:
            yield Prober(plan, options, backend, display)

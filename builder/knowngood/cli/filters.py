"""The filters that ``pick`` and ``shell`` share, and what both say when nothing passes them."""

import difflib
import re
from collections.abc import Sequence
from typing import Any

import click
import msgspec

from knowngood.cli.answer import safe_line
from knowngood.cli.options import F, matrix_options, note, package_option, visited_option
from knowngood.core.errors import InputError, NegativeAnswer
from knowngood.core.model import ALL_LEVELS, Level, Plan, is_gpu_level
from knowngood.core.text import one_line
from knowngood.evidence.hardware import why_it_cannot_run
from knowngood.evidence.model import Table
from knowngood.facts.gpus import GpuModel, driver_predates, find_gpu, gpu_name, why_unsupported
from knowngood.pick import report
from knowngood.pick.choose import Miss, Want, choose
from knowngood.pick.versions import parse_package, parse_ranges
from knowngood.trials.machine import own_driver, own_gpus
from knowngood_smoke import catalogue

_DRIVER = re.compile(r"\d{3,4}(\.\d{1,4}){0,2}", re.ASCII)
_OPTIONS: tuple[Any, ...] = (
    matrix_options,
    visited_option,
    click.option("--torch", metavar="SPEC", help="A version or range, as 2.1, '2.*' or '>=2.0,<2.2'."),
    click.option("--mmcv", metavar="SPEC", help="A version or range, or none."),
    click.option("--python", metavar="SPEC", help="A version or range."),
    click.option("--cuda", metavar="SPEC", help="A version or range, as 12.1 or cu118, or cpu."),
    package_option,
    click.option("--gpu", metavar="NAME", help="As a100, 3090 or sm_86.  [default: this host's]"),
    click.option(
        "--driver", metavar="VERSION", help="As 535.104.05.  [default: this host's, if it has the GPU]"
    ),
    click.option(
        "--level",
        type=click.Choice(ALL_LEVELS, case_sensitive=False),
        help="The level that it must have passed.  [default: gpu, or cpu with no GPU]",
    ),
    click.option(
        "--needs", multiple=True, metavar="CHECK", help="A check that must have passed. May be repeated."
    ),
)


def filter_options(function: F) -> F:
    """Adds the arguments of ``load_plan``, and those of ``want_of``."""
    for option in reversed(_OPTIONS):
        function = option(function)
    return function


def want_of(
    package: tuple[str, ...],
    gpu: str | None,
    driver: str | None,
    level: Level | None,
    needs: tuple[str, ...],
    **specs: str | None,
) -> Want:
    versions = [each for name, text in specs.items() if text is not None for each in parse_ranges(name, text)]
    versions += [each for text in package for each in parse_package(text)]
    if driver is not None and not _DRIVER.fullmatch(driver := driver.strip()):
        raise InputError(
            f"--driver {driver!r} is not a driver version",
            "Write it as nvidia-smi does after 'Driver Version', as 535.104.05.",
        )
    sms: tuple[str, ...] = ()
    if gpu is not None:
        if reason := why_unsupported(model := find_gpu(gpu)):
            raise NegativeAnswer(reason)
        sms = (model.sm,)
        driver = driver or own_driver(model.sm)
    elif not any(each.name == "cuda" and each.allowed is None for each in versions):
        sms, found = own_gpus()
        driver = driver or found
        if not sms and not (level and is_gpu_level(level)):
            note("No GPU on this host and no --gpu: picking on CPU evidence.")
    return Want(versions=tuple(versions), sms=sms, driver=driver, level=level, needs=needs)


def nothing_proven(
    table: Table, want: Want, misses: Sequence[Miss], gpu: str | None, source: str | None = None
) -> NegativeAnswer:
    """``gpu`` is the user's name for it, and ``source`` a published table."""
    message = one_line(
        f"no {'lock' if want.subject == 'folder' else 'image'} is proven for {report.asked(want)}"
    )
    for model in [find_gpu(gpu)] if gpu else [GpuModel(None, sm) for sm in want.sms]:
        if reason := want.driver and driver_predates(want.driver, model):
            return NegativeAnswer(
                f"{message}: {reason}", "No image can use that GPU until the driver is upgraded."
            )
    lines = [*map(safe_line, report.nearest(misses))]
    nearest = "\n".join(["The nearest, and what each lacks:", *lines]) if lines else ""
    return NegativeAnswer(message, _hint(table, want, source), nearest)


def check_names(needs: tuple[str, ...], table: Table, plan: Plan | None) -> None:
    own = [check.name for check in plan.smoke.checks] if plan else []
    known = {*own, *(check.name for check in catalogue.CHECKS)}
    if not known.issuperset(needs):
        known.update(check.name for row in table.cells for check in row.checks)
    for name in needs:
        if name not in known:
            close = difflib.get_close_matches(name, sorted(known), n=1, cutoff=0)[0]
            raise InputError(f"--needs {name!r} is not a check", one_line(f"Did you mean {close}?"))


def _hint(table: Table, want: Want, source: str | None) -> str | None:
    if want.sms and want.level is None and choose(table, msgspec.structs.replace(want, level="cpu"))[0]:
        return (
            "--level cpu accepts an image that has the kernels, passed on CPU and has not failed on this GPU."
        )
    wanted = [row for row in table.cells if row.subject != "found" and row.status != "impossible"]
    wanted = [row for row in wanted if all(each.admits(row) for each in want.versions)]
    for sm in want.sms:
        if wanted and all(why_it_cannot_run(row, sm) for row in wanted):
            which = "with these versions" if want.versions else "of this table"
            return f"No cell {which} can run on {gpu_name(None, sm)} as it is built."
    if want.subject == "image" and choose(table, msgspec.structs.replace(want, subject="folder"))[0]:
        return "A lock is proven for this, in a folder: --install prints the command that installs it."
    if want.subject == "folder" and wanted and all(row.existing for row in wanted):
        return "An existing image has no lock to install."
    if source is None and want.subject == "folder":
        return "`knowngood run --backend folder` installs and tests the locks."
    if source is None and not any(row.evidence for row in table.cells):
        return "`knowngood run` builds and tests the matrix."
    return None

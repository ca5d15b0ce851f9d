"""``knowngood check``: the suite on any image, or on a Python environment of this machine."""

import contextlib
import difflib
import os
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

import click
import msgspec
from msgspec import structs

from knowngood.backends.docker.backend import open_docker
from knowngood.backends.docker.found import of_image
from knowngood.backends.local.found import FoundRunner, of_environment
from knowngood.backends.local.runner import tidy_on_interrupt
from knowngood.cli.options import host_option, note
from knowngood.core import redact
from knowngood.core.errors import CellFailure, InputError, NotRunnable
from knowngood.core.files import write_atomically
from knowngood.core.model import ALL_LEVELS, LEVELS, Indexes, Level, Plan
from knowngood.core.text import headline
from knowngood.evidence import merge, store
from knowngood.evidence.criteria import PassCriteria
from knowngood.evidence.found import as_found
from knowngood.evidence.levels import judge
from knowngood.evidence.record import Result
from knowngood.matrix.plan import load_plan
from knowngood.matrix.withheld import refuse_missing
from knowngood.trials.backend import Runner
from knowngood.trials.plan import Subject
from knowngood.trials.summary import Summary, shareable, shortfall, summarise
from knowngood_smoke.catalogue import CHECKS

_COLOURS = {"passed": "green", "failed": "red", "error": "red", "flaky": "yellow", "cpu-only": "yellow"}


@click.command("check")
@click.option("--image", metavar="REF", help="An image on the Docker engine. Default: no container.")
@click.option("--python", metavar="PATH", help="The interpreter. Default: the first that has torch.")
@click.option(
    "--level",
    "levels",
    multiple=True,
    type=click.Choice(ALL_LEVELS, case_sensitive=False),
    help="Only this level, which must then pass. May be repeated.",
)
@click.option(
    "--require", multiple=True, metavar="CHECK", help="A capability that must pass. May be repeated."
)
@click.option("--share-gpus", is_flag=True, help="Use GPUs even if other work is on them.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@click.option(
    "--report",
    type=click.Path(dir_okay=False, writable=True, path_type=Path),
    help="Also write every outcome to a file that is fit to send to others.",
)
@click.option(
    "-f",
    "--file",
    type=click.Path(path_type=Path),
    help="Use this matrix file's [smoke] settings and checks.  [default: with --record, matrix.toml]",
)
@click.option("--record", is_flag=True, help="Add the outcome to results/, as a `found` row of the table.")
@host_option
def command(
    file: Path | None,
    record: bool,
    host: str | None,
    image: str | None,
    python: str | None,
    levels: tuple[Level, ...],
    require: tuple[str, ...],
    share_gpus: bool,
    as_json: bool,
    report: Path | None,
) -> int:
    """Run the smoke suite on an image, or on the current Python environment."""
    default = Path("matrix.toml")
    plan = (
        load_plan(file or default) if file or (record and default.exists()) else Plan(default.absolute(), ())
    )
    _refuse_mistakes(require, report, plan)
    refuse_missing(plan.smoke)
    smoke = structs.replace(
        plan.smoke,
        require=(*plan.smoke.require, *require),
        levels=levels or plan.smoke.levels,
        share_gpus=share_gpus or plan.smoke.share_gpus,
    )
    criteria = PassCriteria.of(smoke, plan.folder)
    results: list[Result] = []
    try:
        with contextlib.ExitStack() as stack:
            stack.enter_context(tidy_on_interrupt())
            runner: Runner = FoundRunner(host, levels)
            if image is None:
                redact.learn_inherited()
                subject = of_environment(python)
            else:
                runner = backend = stack.enter_context(open_docker(Indexes(), note, host))
                subject = of_image(backend.client, image, python)
            note(f"testing {image or subject.python[0]}")
            results += _run_levels(runner, subject, criteria, plan.folder)
        summary = summarise(results, criteria, runner.machine)
    except (CellFailure, NotRunnable) as error:
        note("\n".join(filter(None, (error.excerpt, error.fix))))
        summary = Summary(
            status=error.status,
            reason=error.message,
            levels=dict.fromkeys(LEVELS, "not-run"),
            level_reasons=dict.fromkeys(LEVELS, error.message),
        )

    click.echo(msgspec.json.format(msgspec.json.encode(summary)) if as_json else "\n".join(_lines(summary)))
    if record and results:
        found = [store.stamped(result, ()) for result in as_found(results)]
        merge.add(found, plan.results_dir)
        note(f"recorded as {found[0].cell}")
    if report:
        write_atomically(report, shareable(summary, results, plan.folder))
        note(f"wrote {report}")
    if summary.status not in ("passed", "cpu-only"):
        return 3 if summary.status == "error" else 1
    if reason := shortfall(summary, runner.machine, levels):
        note(reason)
    return 1 if reason else 0


def _refuse_mistakes(require: tuple[str, ...], report: Path | None, plan: Plan) -> None:
    known = [*(check.name for check in CHECKS), *(check.name for check in plan.smoke.checks)]
    for name in require:
        if name not in known:
            nearest = difflib.get_close_matches(name, known, n=1, cutoff=0)[0]
            raise InputError(f"--require {name}: no such check", f"Did you mean {nearest}?")
    for check in plan.smoke.checks:
        if check.only_with:
            fix = "Use `knowngood run`, or a matrix file without that key."
            raise InputError(f"the check {check.name!r} has only_with, which needs a cell's lock", fix)
    if report:
        folder = next(parent for parent in report.absolute().parents if parent.exists())
        if not folder.is_dir() or not os.access(folder, os.W_OK):
            raise InputError(f"--report {report}: {folder} is not a folder that can be written to")
        if report.exists() and not report.is_file():
            raise InputError(f"--report {report}: not a plain file")
        if report.exists() and report.stat().st_size and not _is_report(report):
            raise InputError(f"--report {report}: it exists, and is no earlier report", "Name another file.")


def _is_report(path: Path) -> bool:
    """Every release has begun its reports with these two keys."""
    with path.open("rb") as file:
        return re.match(rb'\s*\{\s*"format": *\d+,\s*"knowngood":', file.read(200)) is not None


def _run_levels(runner: Runner, subject: Subject, criteria: PassCriteria, folder: Path) -> Iterator[Result]:
    handle, name = tempfile.mkstemp(prefix="knowngood-check-", suffix=".log")
    os.close(handle)
    log, keep_log = Path(name), False
    try:
        for level in (each for each in ALL_LEVELS if each in criteria.smoke.levels):
            # Planned anew for each level, since an earlier one may have shown that the ops are for a CPU.
            smoke = criteria.smoke
            for trial in (each for each in runner.plan(subject, smoke) if each.level == level):
                if not trial.blocked:
                    note(f"running {level}" + (f" on {trial.host.gpu}" if trial.host.gpu else ""))
                result = runner.test(subject, trial, smoke, folder, log, lambda _: None)
                if store.outputs_of(log).exists():
                    kept = tempfile.mkdtemp(prefix=f"knowngood-{level}-", suffix=".out")
                    note(f"what the checks wrote is in {store.outputs_of(log).replace(kept)}")
                if (verdict := judge(result, criteria)).status not in ("passed", "not-run"):
                    keep_log = log.stat().st_size > 0
                    note(f"{level}: {verdict.status}: {verdict.reason}\n{verdict.excerpt}".rstrip())
                if result.static and result.static.mmcv_ops == "cpu":
                    subject = structs.replace(subject, extensions={"mmcv": ()})
                yield result
    finally:
        if keep_log:
            note(f"log: {log}")
        else:
            log.unlink(missing_ok=True)


def _lines(summary: Summary) -> Iterator[str]:
    def word(status: str, width: int = 0) -> str:
        return click.style(status.ljust(width), fg=_COLOURS.get(status))

    if summary.versions:
        yield ", ".join(f"{name} {version}" for name, version in summary.versions.items()) + "\n"
    for level, status in summary.levels.items():
        checks = [check for check in summary.checks if check.level == level]
        others = [check for check in checks if check.status != "passed"]
        count = f"{len(checks) - len(others)} of {len(checks)} checks"
        yield f"{level:<16}{word(status, 9)}{summary.level_reasons.get(level, count)}"
        for check in others:
            kind = "core" if check.core else "required" if check.required else "capability"
            yield f"  {check.name} ({kind}) {check.status}: {headline(check.detail or '')}".rstrip(": ")
    yield f"\n{word(summary.status)}" + (f": {summary.reason}" if summary.reason else "")

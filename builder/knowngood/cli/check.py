"""``knowngood check``: the suite on any image, or on a Python environment of this machine."""

import contextlib
import difflib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import click
import msgspec
from msgspec import structs

from knowngood.backends.docker.backend import open_docker
from knowngood.backends.docker.found import of_image
from knowngood.backends.process import ProcessRunner, of_environment
from knowngood.cli.options import note
from knowngood.core.errors import CellFailure, InputError
from knowngood.core.files import write_atomically
from knowngood.core.model import LEVELS, Indexes, Level, SmokeSettings
from knowngood.core.text import headline
from knowngood.evidence.levels import judge
from knowngood.evidence.record import Result
from knowngood.evidence.requirements import Requirements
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
    type=click.Choice(LEVELS, case_sensitive=False),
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
def command(
    image: str | None,
    python: str | None,
    levels: tuple[Level, ...],
    require: tuple[str, ...],
    share_gpus: bool,
    as_json: bool,
    report: Path | None,
) -> int:
    """Run the smoke suite on an image, or on the current Python environment."""
    _refuse_mistakes(require, report)
    smoke = SmokeSettings(require=require, levels=levels or LEVELS, share_gpus=share_gpus)
    requirements = Requirements.of(smoke, Path())
    results: list[Result] = []
    try:
        with contextlib.ExitStack() as stack:
            runner: Runner = ProcessRunner()
            if image is None:
                subject = of_environment(python)
            else:
                runner = backend = stack.enter_context(open_docker(Indexes(), note))
                subject = of_image(backend.client, image, python)
            note(f"testing {image or subject.python[0]}")
            results += _run_levels(runner, subject, requirements)
        summary = summarise(results, requirements, runner.machine)
    except CellFailure as error:
        note(f"{error.excerpt}\n{error.fix}")
        summary = Summary(
            status="failed",
            reason=error.message,
            levels=dict.fromkeys(LEVELS, "not-run"),
            level_reasons=dict.fromkeys(LEVELS, error.message),
        )

    click.echo(msgspec.json.format(msgspec.json.encode(summary)) if as_json else "\n".join(_lines(summary)))
    if report:
        write_atomically(report, shareable(summary, results))
        note(f"wrote {report}")
    if summary.status not in ("passed", "cpu-only"):
        return 3 if summary.status == "error" else 1
    if reason := shortfall(summary, runner.machine, levels):
        note(reason)
    return 1 if reason else 0


def _refuse_mistakes(require: tuple[str, ...], report: Path | None) -> None:
    known = [check.name for check in CHECKS]
    for name in require:
        if name not in known:
            nearest = difflib.get_close_matches(name, known, n=1, cutoff=0)[0]
            raise InputError(f"--require {name}: no such check", f"Did you mean {nearest}?")
    if report:
        folder = next(parent for parent in report.absolute().parents if parent.exists())
        if not folder.is_dir() or not os.access(folder, os.W_OK):
            raise InputError(f"--report {report}: {folder} is not a folder that can be written to")
        if report.exists() and not report.is_file():
            raise InputError(f"--report {report}: not a plain file")


def _run_levels(runner: Runner, subject: Subject, requirements: Requirements) -> Iterator[Result]:
    handle, name = tempfile.mkstemp(prefix="knowngood-check-", suffix=".log")
    os.close(handle)
    log, keep_log = Path(name), False
    try:
        for level in (each for each in LEVELS if each in requirements.smoke.levels):
            smoke = structs.replace(requirements.smoke, levels=(level,))
            for trial in runner.plan(subject, smoke):
                if not trial.blocked:
                    note(f"running {level}" + (f" on {trial.host.gpu}" if trial.host.gpu else ""))
                result = runner.test(subject, trial, smoke, Path(), log, lambda _: None)
                if (verdict := judge(result, requirements)).status not in ("passed", "not-run"):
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

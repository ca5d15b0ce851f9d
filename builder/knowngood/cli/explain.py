"""``knowngood explain``."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click
import msgspec
from click.core import ParameterSource

from knowngood.cli.options import matrix_options, note
from knowngood.core.errors import HostError, InputError
from knowngood.core.redact import hide
from knowngood.core.text import wrap
from knowngood.explain import Diagnosis, LogFile
from knowngood.explain.first_error import Weight
from knowngood.explain.missing import missing_in

if TYPE_CHECKING:
    from knowngood.explain.images import Suggestion
    from knowngood.publish.offers import Offer

_BLAME = {"environment": "the environment", "code": "your code, config or data", "host": "the host"}


@click.command("explain")
@click.argument("log", metavar="LOG")
@matrix_options
@click.option("--json", "as_json", is_flag=True, help="Print the findings as JSON.")
@click.option("--offline", is_flag=True, help="Ask no index which package or release has what is missing.")
def command(log: str, file: Path, only: tuple[str, ...], as_json: bool, offline: bool) -> None:
    """Name the cause of a failure from its log, and the fix. LOG may be - for standard input.

    With a matrix file and its results at hand, also name the nearest verified image. With no matrix file,
    offer a cell that is proven elsewhere.
    """
    source = LogFile(log)
    diagnosis = source.diagnose()
    diagnosis = diagnosis if offline else _looked_up(diagnosis)
    image = _nearest_image(file, only, diagnosis, source)
    offer = None if file.exists() else _offer(diagnosis, source)
    if as_json:
        keys = ("cause", "blame", "line", "line_number", "fix", "source", "wants")
        answer = {
            "findings": [{key: getattr(finding, key) for key in keys} for finding in diagnosis.findings],
            "first_error": diagnosis.first_error and diagnosis.first_error.line,
            "image": image,
            "elsewhere": offer,
        }
        click.echo(msgspec.json.format(msgspec.json.encode(answer)))
    else:
        click.echo("\n".join(_text(diagnosis, image)))
        if offer:
            click.echo("\n" + "\n".join(wrap("", f"{offer.cell} has the fix, and is {offer.note}:", 100)))
            click.echo(f"\n{offer.matrix}\n\nTo prove it here, save that as {file} and run `knowngood run`.")


def _looked_up(diagnosis: Diagnosis) -> Diagnosis:
    """The catalogue's answer stands if an index cannot be reached."""
    if not any(missing_in(finding.line) for finding in diagnosis.findings):
        return diagnosis
    from knowngood.explain.lookup import looked_up  # Slow to import.
    from knowngood.matrix.parse import indexes_from_env

    try:
        findings = tuple(looked_up(finding, indexes_from_env()) for finding in diagnosis.findings)
    except HostError as error:
        note(hide(f"No package or release is named, since {error.message}."))
        return diagnosis
    return Diagnosis(findings, diagnosis.first_error)


def _nearest_image(
    file: Path, only: tuple[str, ...], diagnosis: Diagnosis, source: LogFile
) -> "Suggestion | None":
    """Another image cures only a fault of the environment."""
    named = click.get_current_context().get_parameter_source("file") is ParameterSource.COMMANDLINE
    if named and not file.is_file():
        raise InputError(f"there is no matrix file {file}")
    if not diagnosis.findings or diagnosis.findings[0].blame != "environment":
        return None
    if not (file.is_file() and (file.parent / "results").is_dir()):
        return None
    from knowngood.explain.images import suggest
    from knowngood.importer.reports.environment import read_environment

    try:
        image = suggest(file, only, diagnosis.findings, read_environment(source.kept()))
    except InputError as error:
        note(f"No image is suggested: {error.message}")
        return None
    if image is None:
        note(
            f"No verified image of {file} has the fix and suits the log's packages. "
            "`knowngood import` makes a matrix to find one."
        )
    return image


def _offer(diagnosis: Diagnosis, source: LogFile) -> "Offer | None":
    if not diagnosis.findings or diagnosis.findings[0].blame != "environment":
        return None
    from knowngood.explain.images import nearest_offer
    from knowngood.importer.reports.environment import read_environment

    return nearest_offer(diagnosis.findings, read_environment(source.kept()))


def _text(diagnosis: Diagnosis, image: "Suggestion | None") -> Iterator[str]:
    findings, error = diagnosis.findings, diagnosis.first_error
    for index, finding in enumerate(findings):
        yield f"\nAlso: {finding.cause}" if index else finding.cause
        yield _field("blame", _BLAME[finding.blame])
        yield f"  {f'line {finding.line_number}:':<7} {finding.line}"
        yield _field("fix", finding.fix)
        if finding.wants:
            yield _field("wants", " ".join(f"{name}{versions}" for name, versions in finding.wants.items()))
        yield _field("source", finding.source)
        if image and not index:
            yield _field("image", image.image)
            yield _field("", image.note)
    if error is None:
        if not findings:
            yield "No error found in this log."
    elif not findings:
        yield "The cause is not one that knowngood knows."
        if error.weight is Weight.SYMPTOM:
            yield "This error usually follows another: look earlier, and in the other ranks' logs."
        yield f"The first error is on line {error.line_number}:\n  {error.line}"
    elif error.weight is Weight.RAISED and error.line_number < min(each.line_number for each in findings) - 3:
        yield f"\nAn earlier error, on line {error.line_number}, has no known cause:\n  {error.line}"


def _field(name: str, text: str) -> str:
    label = f"{name}:" if name else ""
    return "\n".join(wrap(f"  {label:<7} ", text, 100))

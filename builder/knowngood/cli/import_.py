"""``knowngood import``."""

import os
from pathlib import Path

import click
import msgspec

from knowngood.cli.options import note
from knowngood.core.errors import InputError
from knowngood.core.files import write_new
from knowngood.explain import LogFile
from knowngood.explain.text import label
from knowngood.facts.gpus import check_gpu
from knowngood.importer.reports.environment import read_environment
from knowngood.importer.reports.matrix import write_matrix
from knowngood.importer.reports.reported import NO_VERSIONS_FIX
from knowngood.importer.repository.matrix import NeedsEdit, import_repository

_KEYS = ("python", "torch", "torchvision", "cuda", "mmcv", "gpu", "packages")


@click.command("import")
@click.argument("report", metavar="REPORT|DIR")
@click.option("--json", "as_json", is_flag=True, help="Print only the versions, as JSON.")
@click.option(
    "--pypi-builds",
    is_flag=True,
    help="Use PyPI's CUDA variants of torch and compile only CPU ops, so that no other index is needed.",
)
@click.option("--gpu", metavar="NAME", help="Plan for this GPU, with the least change to the versions.")
@click.option(
    "-o",
    "--output",
    metavar="FILE",
    type=click.Path(allow_dash=True, readable=False, path_type=Path),
    help="Write to this new file, and not to standard output. No file is ever written over.",
)
def command(report: str, as_json: bool, pypi_builds: bool, gpu: str | None, output: Path | None) -> None:
    """Make a matrix for a repository, or for a report's environment and its neighbours. REPORT may be -.

    \b
    knowngood import . -o matrix.toml && knowngood run && knowngood pick
    knowngood import report.txt -o matrix.toml && knowngood run && knowngood pick
    """
    output = None if str(output) == "-" else output
    if output:
        _refuse_target(output)
    is_folder = report not in ("", "-") and os.path.isdir(report)
    try:
        if is_folder:
            data = _repository(Path(report), as_json, pypi_builds, gpu)
        else:
            data = _report(report, as_json, pypi_builds, gpu)
    except NeedsEdit as error:
        # It is a start, but no matrix that can be run, so it is printed and never written.
        if not as_json:
            click.echo(error.text.encode(), nl=False)
        if output:
            note(f"{output} was not written.")
        raise
    if output is None:
        click.echo(data, nl=False)
        return
    try:
        write_new(output, data)
    except FileExistsError:
        raise _taken(output) from None
    note(f"wrote {output}")
    if is_folder and not as_json and not output.parent.samefile(report):
        note(f"Its paths are relative to {report}, so move it there before you run it.")


def _refuse_target(output: Path) -> None:
    if os.path.lexists(output):
        raise _taken(output)
    if not output.parent.is_dir() or not os.access(output.parent, os.W_OK):
        raise InputError(f"cannot write {output}: {output.parent} is not a folder that can be written to")


def _taken(output: Path) -> InputError:
    return InputError(
        f"{output} exists, and is left as it is", "Name a new file with -o, or remove that one."
    )


def _json(said: object) -> bytes:
    return msgspec.json.format(msgspec.json.encode(said)) + b"\n"


def _repository(folder: Path, as_json: bool, pypi_builds: bool, gpu: str | None) -> bytes:
    matrix = import_repository(folder, pypi_builds=pypi_builds, gpu=gpu)
    for line in matrix.notes:
        note(line)
    if as_json:
        return _json(
            {key: getattr(matrix.cell, key, None) for key in _KEYS} | {"gpu": gpu, "packages": matrix.pins}
        )
    return matrix.text.encode()


def _report(report: str, as_json: bool, pypi_builds: bool, gpu: str | None) -> bytes:
    source = LogFile(report)
    findings = source.diagnose().findings
    environment = read_environment(source.kept())
    said = {key: getattr(environment, key) for key in _KEYS}
    has_fix = not as_json and any(finding.wants for finding in findings)
    if not (any(said.values()) or environment.asked() or has_fix):
        raise InputError(
            f"{label(report)} names no versions", " ".join([*environment.doubts, NO_VERSIONS_FIX])
        )
    if as_json:
        for doubt in environment.doubts:
            note(doubt)
        if not environment.torch and environment.cuda:
            note(f"The report names no torch, so CUDA {environment.cuda} may be only its image's.")
        shown = {*environment.packages, *(key for key, value in said.items() if value)}
        if others := [str(it.need) for it in environment.asked() if it.name not in shown]:
            note(f"Not in the JSON, but in the matrix: {', '.join(others)}.")
        return _json(said)
    if gpu:
        check_gpu(gpu)
        environment = msgspec.structs.replace(environment, gpu=gpu, driver=None, driver_cuda=None)
    matrix = write_matrix(environment, findings, pypi_builds=pypi_builds)
    for line in matrix.notes:
        note(line)
    return matrix.text.encode()

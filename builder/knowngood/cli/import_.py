"""``knowngood import``."""

import click
import msgspec

from knowngood.cli.options import note
from knowngood.core.errors import InputError
from knowngood.diagnose.logs import Source
from knowngood.diagnose.logs.text import label
from knowngood.diagnose.reports.environment import read_environment
from knowngood.diagnose.reports.matrix import write_matrix

_KEYS = ("python", "torch", "torchvision", "cuda", "mmcv", "gpu", "packages")


@click.command("import")
@click.argument("report", metavar="REPORT")
@click.option("--json", "as_json", is_flag=True, help="Print only what the report says, as JSON.")
@click.option(
    "--pypi-builds",
    is_flag=True,
    help="Use PyPI's CUDA variants of torch and CPU ops for mmcv, so that no other index or GPU is needed.",
)
def command(report: str, as_json: bool, pypi_builds: bool) -> None:
    """Print a matrix of a report's environment and its nearest neighbours. REPORT may be -.

    \b
    knowngood import report.txt > matrix.toml && knowngood run && knowngood pick
    """
    source = Source(report)
    findings = source.diagnose().findings
    environment = read_environment(source.kept())
    said = {key: getattr(environment, key) for key in _KEYS}
    if not any(said.values()):
        raise InputError(
            f"{label(report)} names no versions",
            "Add the output of `python -m torch.utils.collect_env` or `pip list` to it.",
        )
    if as_json:
        for doubt in environment.doubts:
            note(doubt)
        click.echo(msgspec.json.format(msgspec.json.encode(said)))
        return
    matrix = write_matrix(environment, findings, pypi_builds=pypi_builds)
    for line in matrix.notes:
        note(line)
    click.echo(matrix.text.encode(), nl=False)

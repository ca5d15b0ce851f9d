"""``knowngood publish``."""

from pathlib import Path

import click

from knowngood.backends.docker.registry import check_repository
from knowngood.backends.held import as_named_here
from knowngood.cli.backends import opener
from knowngood.cli.options import backend_option, include_option, matrix_options, note, visited_option
from knowngood.cli.stage_options import without_existing
from knowngood.evidence.found import read_reports
from knowngood.evidence.table import load_table
from knowngood.explain.table import with_causes
from knowngood.flow.pushes import proven_contents, push_passed
from knowngood.matrix.plan import load_plan_or_found
from knowngood.publish.folder import check_folder, replace_site
from knowngood.publish.site import check_size, check_wheel, site_files


@click.command()
@matrix_options
@visited_option
@include_option
@backend_option("The engine that pushes.", ("docker", "podman"))
@click.option(
    "--out",
    required=True,
    metavar="DIR",
    type=click.Path(path_type=Path),
    help="The site's folder. An earlier site in it is replaced; other files stay.",
)
@click.option(
    "--registry", metavar="REPO", help="First push the images that passed, as to ghcr.io/team/images."
)
@click.option(
    "--wheel",
    metavar="FILE",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="knowngood's own wheel, for the site to carry. The page's commands then install it first.",
)
def command(
    file: Path,
    only: tuple[str, ...],
    visited: bool,
    include: tuple[Path, ...],
    backend: str,
    out: Path,
    registry: str | None,
    wheel: Path | None,
) -> None:
    """Write the table as a static site, and push the verified images."""
    if registry is not None:
        check_repository(registry)
    if wheel:
        check_wheel(wheel)
    plan, included = as_named_here(load_plan_or_found(file, only, visited)), list(read_reports(include))
    check_size(plan)
    table = with_causes(load_table(plan, included=included))
    files = site_files(plan, table, wheel)
    if registry is not None:
        # Whatever would stop the site is found before gigabytes are sent.
        check_folder(out, files)
        pushed = []
        without_existing(plan, "it is not pushed")
        if not any(proven_contents(row) for row in table.cells):
            note("no cell has passed, so there is nothing to push")
        else:
            with opener(backend)(plan.indexes, note) as engine:
                pushed = push_passed(engine, plan, table, registry, note)
        if pushed:
            del table, files  # So that a large site is not in memory twice.
            files = site_files(plan, with_causes(load_table(plan, included=included)), wheel)
    replace_site(out, files)
    click.echo(out / "index.html")

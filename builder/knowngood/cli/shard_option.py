"""``--shard``, for ``run`` and ``build``."""

import re

import click

from knowngood.cli.options import F, note
from knowngood.core.model import Plan
from knowngood.flow.shards import Shard, take


def _parse(_context: click.Context, _parameter: click.Parameter, text: str | None) -> Shard | None:
    if text is None:
        return None
    found = re.fullmatch(r"([0-9]{1,9})/([0-9]{1,9})", text)
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise click.BadParameter(f"{text!r} is not I/N with I from 1 to N, such as 2/4")
    return Shard(int(found[1]), int(found[2]))


def shard_option(function: F) -> F:
    return click.option(
        "--shard",
        metavar="I/N",
        callback=_parse,
        help="Only the I-th of N parts of the matrix, counted from 1.",
    )(function)


def in_shard(plan: Plan, shard: Shard | None) -> Plan:
    if shard is None:
        return plan
    part = take(plan, shard)
    note(f"shard {shard.number}/{shard.of} has {len(part.cells)} of the {len(plan.cells)} cells")
    return part

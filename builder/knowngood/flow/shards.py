"""Splitting a plan between hosts that cannot talk to each other. The split depends on the plan alone."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from knowngood.core.model import Cell, Plan
from knowngood.core.versions import parsed

_OPS_COST = {"prebuilt": 1, "cpu": 3, "source": 10}


class Shard(NamedTuple):
    number: int
    """From 1."""
    of: int


def sharing_order(cell: Cell) -> tuple[object, ...]:
    """Sorts cells so that those which share layers are neighbours."""
    extensions = [(each.name, each.version) for each in cell.extensions]
    return cell.base_image, cell.cuda or "", parsed(cell.torch), parsed(cell.python), extensions, cell.id


def cost(cells: Sequence[Cell]) -> int:
    """Roughly, in units of the time that a cell with torch alone takes."""
    return sum(1 + sum(_OPS_COST.get(each.ops or "", 0) for each in cell.extensions) for cell in cells)


def take(plan: Plan, shard: Shard) -> Plan:
    """Every cell is in exactly one shard. The impossible ones, which cost nothing, are in the first."""
    possible = [cell for cell in plan.cells if cell.status == "possible"]
    shards = split(possible, min(shard.of, len(possible)))
    own = {cell.id for cell in shards[shard.number - 1]} if shard.number <= len(shards) else set()
    if shard.number == 1:
        own |= {cell.id for cell in plan.cells if cell.status != "possible"}
    return replace(plan, cells=tuple(cell for cell in plan.cells if cell.id in own), found=())


def split(cells: Sequence[Cell], count: int) -> list[list[Cell]]:
    shards: list[list[Cell]] = [[] for _ in range(count)]
    # Hosts with no GPU skip the cells that need one, so the other cells must be balanced by themselves.
    for needs_gpu in (False, True):
        group = sorted((cell for cell in cells if cell.needs_gpu == needs_gpu), key=sharing_order)
        for piece in sorted(_pieces(group, count), key=cost, reverse=True):
            min(shards, key=cost).extend(piece)
    return shards


def _pieces(cells: Sequence[Cell], count: int) -> list[list[Cell]]:
    """Groups by torch build. A group is cut only if it far exceeds a fair share, or a shard would idle."""
    by_torch = itertools.groupby(cells, lambda cell: (cell.base_image, cell.cuda, cell.torch))
    pieces = [list(group) for _, group in by_torch]
    while divisible := [piece for piece in pieces if len(piece) > 1]:
        largest = max(divisible, key=cost)
        if len(pieces) >= count and count * cost(largest) <= 1.5 * cost(cells):
            break
        # Cut off whole shares, so that a piece of three becomes three equal ones.
        shares = max(2, round(count * cost(largest) / cost(cells)))
        target = cost(largest) * (shares // 2) / shares
        totals = list(itertools.accumulate(cost([cell]) for cell in largest[:-1]))
        cut = 1 + min(range(len(totals)), key=lambda last: abs(totals[last] - target))
        at = pieces.index(largest)
        pieces[at : at + 1] = largest[:cut], largest[cut:]
    return pieces

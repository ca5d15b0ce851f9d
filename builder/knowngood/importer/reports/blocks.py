"""One cell as a ``[[matrix]]`` block, and what the planner makes of it."""

from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct

from knowngood.core.errors import InputError
from knowngood.core.model import Cell, Dependency
from knowngood.matrix.plan import plan_text
from knowngood.matrix.write import comment, entry, matrix_block, package_entry


class CellBlock(Struct, frozen=True, kw_only=True):
    """``None`` leaves the key to the planner."""

    python: str | None
    torch: str
    torchvision: str | None = None
    cuda: str | None
    mmcv: str | None
    mmcv_ops: str | None = None
    packages: dict[str, str]
    further: tuple[Dependency, ...] = ()
    """Packages that do not show in the cell's id."""
    comments: tuple[str, ...] = ()

    def text(self) -> str:
        names = ("python", "torch", "torchvision", "cuda", "mmcv", "mmcv_ops")
        keys = {name: getattr(self, name) or None for name in names}
        further = (package_entry(need) for need in self.further if need.name not in self.packages)
        keys["packages"] = dict(sorted([*self.packages.items(), *further]))
        return "\n".join([*map(comment, self.comments), matrix_block(keys, width=110)])

    def planned(self, gpus: Sequence[str] = ()) -> Cell | None:
        """``None`` if the planner refuses the block outright."""
        try:
            # The path is only a name: the shell has already emptied any file that it stands for.
            return plan_text(f"{gpus_line(gpus)}\n{self.text()}\n", Path("matrix.toml")).cells[0]
        except InputError:
            return None

    def is_possible(self, gpus: Sequence[str] = ()) -> bool:
        cell = self.planned(gpus)
        return cell is not None and cell.status == "possible"


def gpus_line(gpus: Sequence[str]) -> str:
    return entry("gpus", gpus) if gpus else ""

"""Gives an installed wheel the mark that a built one has: mark.py NAME [MODULE...]

The suite then reads its kernels, and imports these modules of it.
"""

import re
import sys
import sysconfig
from pathlib import Path

name, *modules = sys.argv[1:]
(folder,) = (
    path
    for path in Path(sysconfig.get_paths()["platlib"]).glob("*.dist-info")
    if re.sub(r"[_.]+", "-", path.name.partition("-")[0]).lower() == name
)
(folder / "knowngood-imports.txt").write_text("\n".join(modules), encoding="utf-8")

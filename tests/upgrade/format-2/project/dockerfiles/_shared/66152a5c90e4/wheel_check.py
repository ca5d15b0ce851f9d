"""Completes a wheel that was just built, and refuses one that is not what the lock says."""

import base64
import csv
import hashlib
import io
import re
import sys
import zipfile
from pathlib import Path
from typing import Any, Dict, List, Set

MARK = "knowngood-imports.txt"
"""Tells the suite that knowngood built the wheel, and which of its modules must import."""
NOT_THE_LIBRARY = ("setup", "test", "tests", "docs", "demo", "examples", "tools", "scripts", "benchmarks")


def canonical(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def missed(source: Path, held: Set[str]) -> Dict[str, bytes]:
    """The files of its packages that setup.py does not list.

    Research code is installed with `pip install -e`, where a forgotten config file or folder does no harm.
    """
    found = {}
    for top in {name.partition("/")[0] for name in held if name.endswith(".py") and "/" in name}:
        for root in (each for each in (source, source / "src") if (each / top).is_dir()):
            for path in (root / top).rglob("*"):
                name = path.relative_to(root).as_posix()
                if path.is_file() and name not in held and path.suffix not in (".pyc", ".o", ".d"):
                    found[name] = path.read_bytes()
    return found


def modules(name: str, files: Dict[str, bytes]) -> List[str]:
    """Its top-level modules, and its compiled ones. Others may be scripts that run when imported."""
    tops = {re.sub(r"(/.*|\.py)$", "", file) for file in files if file.endswith(".py")}
    tops = {top for top in tops if top.isidentifier() and top not in NOT_THE_LIBRARY}
    own = {top for top in tops if canonical(top) == name} or tops
    compiled = (file for file, data in files.items() if file.endswith(".so") and b"PyInit_" in data)
    paths = (file.partition(".")[0].split("/") for file in compiled)
    return sorted(own) + sorted(".".join(path) for path in paths if all(map(str.isidentifier, path)))


def finish(wheel: Path, source: Path, settings: Dict[str, Any]) -> None:
    with zipfile.ZipFile(str(wheel)) as archive:
        entries = {entry.filename: (entry, archive.read(entry)) for entry in archive.infolist()}
    name = wheel.name.partition("-")[0]
    if canonical(name) != settings["name"]:
        sys.exit("error: the package calls itself {0}: name it so, as [package.{0}]".format(canonical(name)))
    binaries = [data for file, (_, data) in entries.items() if re.search(r"\.so(\.\d+)*$", file)]
    if settings["archs"] and not any(b"\0.nv_fatbin\0" in data for data in binaries):
        sys.exit(
            "error: it was meant to have CUDA kernels, and its wheel has none. Set what turns them on under "
            '`env` in [package.{}], or kernels = "none" if it needs none'.format(settings["name"])
        )
    record = next(file for file in entries if re.fullmatch(r"[^/]+\.dist-info/RECORD", file))
    added = missed(source, set(entries)) if settings["is_tree"] else {}
    imports = settings["imports"]
    if settings["is_tree"] and not imports:
        imports = modules(settings["name"], {file: data for file, (_, data) in entries.items()})
    added[record.replace("/RECORD", "/" + MARK)] = "\n".join(imports).encode()
    rows = io.StringIO()
    for file, data in sorted(added.items()):
        digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
        csv.writer(rows, lineterminator="\n").writerow([file, "sha256=" + digest, len(data)])
        entries[file] = (zipfile.ZipInfo(file), data)
        entries[file][0].external_attr = 0o100644 << 16
    entries[record] = (entries[record][0], rows.getvalue().encode() + entries[record][1])
    with zipfile.ZipFile(str(wheel), "w") as archive:
        for entry, data in entries.values():
            archive.writestr(entry, data, zipfile.ZIP_DEFLATED)

"""Completes a wheel that was just built, and refuses one that is not what the lock says."""

import base64
import csv
import hashlib
import io
import json
import re
import sys
import zipfile
from pathlib import Path
from typing import Any, Dict, List, Set

MARK = "knowngood-imports.txt"
"""Tells the suite that knowngood built the wheel, and which of its modules must import."""
SOURCES = "knowngood-sources.json"
"""The source's files that the wheel holds unchanged. `knowngood shell` reads those from the user's folder."""
EDITABLE = (
    b'import os, sys; "KNOWNGOOD_EDITABLE" in os.environ and '
    b'(sys.path.append(os.environ["KNOWNGOOD_EDITABLE"]), __import__("knowngood_editable"))\n'
)
"""A .pth file that does nothing outside `knowngood shell`."""
NOT_THE_LIBRARY = re.compile(
    r"setup|versioneer|conftest|tests?|testing|test_\w+|\w+_tests?|docs?|demo|examples|tools|scripts|benchmarks"
)


def canonical(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def digest(data: bytes) -> str:
    """As a wheel's RECORD has it."""
    return "sha256=" + base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()


def digests(source: Path) -> Dict[str, str]:
    files = (path for path in source.rglob("*") if path.is_file())
    return {path.relative_to(source).as_posix(): digest(path.read_bytes()) for path in files}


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
    tops = {
        top
        for top in tops
        if top.isidentifier() and (canonical(top) == name or not NOT_THE_LIBRARY.fullmatch(top))
    }
    own = {top for top in tops if canonical(top) == name} or tops
    compiled = (file for file, data in files.items() if file.endswith(".so") and b"PyInit_" in data)
    paths = (file.partition(".")[0].split("/") for file in compiled)
    return sorted(own) + sorted(".".join(path) for path in paths if all(map(str.isidentifier, path)))


def refuse_if_left_out(name: str, source: Path) -> None:
    """For a wheel with no library in it. Ends the build if the source has a package of the wheel's name."""
    for folder in sorted([*source.glob("*/"), *source.glob("src/*/")]):
        if canonical(folder.name) == name and any(folder.rglob("*.py")):
            if not (folder / "__init__.py").exists():
                cause = "it has no __init__.py, so find_packages() skips it"
            elif folder.parent != source:
                cause = 'a src layout needs find_packages("src") and package_dir={"": "src"}'
            else:
                cause = "setup.py or pyproject.toml does not list it among the packages"
            sys.exit("error: its wheel holds no module of {}/: {}".format(folder.relative_to(source), cause))


def skipped_packages(source: Path) -> List[str]:
    """Folders that hold packages, and that find_packages() skips because they have no __init__.py themselves.

    Their authors never notice, since `pip install -e` makes all of the source importable.
    """
    setup = source / "setup.py"
    if not setup.is_file() or not re.search(rb"find_packages\(\s*\)", setup.read_bytes()):
        return []
    tops = {path.relative_to(source).parts[0] for path in source.glob("*/*/**/__init__.py")}
    tops = {top for top in tops if top.isidentifier() and not NOT_THE_LIBRARY.fullmatch(top)}
    return sorted(top for top in tops - {"src", "build"} if not (source / top / "__init__.py").exists())


def finish(wheel: Path, source: Path, settings: Dict[str, Any], before: Dict[str, str]) -> None:
    """``before`` holds the ``digests`` of the source from before the build, which may have written to it."""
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
        # Files in NAME.data/ are installed too, and the suite finds them.
        if not imports and not any(re.search(r"\.data/p\w+lib/|\.so$", file) for file in entries):
            refuse_if_left_out(settings["name"], source)
            imports = skipped_packages(source)
            added.update(missed(source, {top + "/__init__.py" for top in imports}))
    if settings["is_tree"]:
        held = {digest(data) for data in (*added.values(), *(data for _, data in entries.values()))}
        sources = {file: each for file, each in before.items() if each in held}
        added[record.replace("/RECORD", "/" + SOURCES)] = json.dumps(sources, sort_keys=True).encode()
        added["knowngood-editable-{}.pth".format(name)] = EDITABLE
    added[record.replace("/RECORD", "/" + MARK)] = "\n".join(imports).encode()
    # The suite learns from RECORD what the package can reach, so that must lack no file.
    listed = {row[0] for row in csv.reader(entries[record][1].decode().splitlines()) if row}
    unlisted = set(entries) - listed - set(added) - {record}
    added.update({file: entries[file][1] for file in unlisted if not file.endswith("/")})
    rows = io.StringIO()
    for file, data in sorted(added.items()):
        csv.writer(rows, lineterminator="\n").writerow([file, digest(data), len(data)])
        if file in unlisted:
            continue
        entries[file] = (zipfile.ZipInfo(file), data)
        entries[file][0].external_attr = 0o100644 << 16
    entries[record] = (entries[record][0], rows.getvalue().encode() + entries[record][1])
    with zipfile.ZipFile(str(wheel), "w") as archive:
        for entry, data in entries.values():
            archive.writestr(entry, data, zipfile.ZIP_DEFLATED)

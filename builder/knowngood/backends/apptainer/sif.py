"""Images in Apptainer's format, SIF: converted, or the user's own. The files are kept by their content."""

import functools
import os
import re
import shlex
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

from knowngood.backends.oci import Layout
from knowngood.core import processes, redact
from knowngood.core.errors import HostError
from knowngood.core.faults import host_fault
from knowngood.core.files import cache_dir, cache_path, scratch_dir, write_atomically
from knowngood.core.model import Pairs, fingerprint
from knowngood.evidence.record import Image
from knowngood.project.tree import file_hash
from knowngood.trials.backend import Progress
from knowngood.trials.found import Existing

# About as small as the default, gzip at its highest level, in a thirtieth of the time.
_SQUASHFS = "-comp zstd -Xcompression-level 3"

Source = Callable[[Path], str]
"""Given an empty folder to work in, says where ``apptainer build`` finds the image."""


def program() -> str:
    if found := shutil.which("apptainer"):
        return found
    raise HostError(
        "apptainer is not on PATH",
        "Load it, as with `module load apptainer`, or install conda-forge's, which needs no root.",
    )


def path_of(content: str) -> Path:
    return cache_path("sif", f"{content[:24]}.sif")


def from_layout(layout: Layout, image: Image, work: Path) -> str:
    layout.verify(image)
    layout.with_only(image, work / "single")
    return f"oci:{work / 'single'}"


@functools.cache
def _takes_squashfs_arguments() -> bool:
    return "--mksquashfs-args" in processes.output_of([program(), "build", "--help"]).stdout


def convert(image: Image, source: Source, progress: Progress) -> Path:
    """The image's SIF file, which is made unless the cache has it."""
    target = path_of(image.content)
    with FileLock(cache_dir("locks") / f"sif-{target.stem}.lock"):
        if target.exists():
            return target
        progress.show("converting for Apptainer")
        with tempfile.TemporaryDirectory(dir=scratch_dir(), ignore_cleanup_errors=True) as name:
            work, lines = Path(name), list[str]()
            command = [program(), "build", "--disable-cache"]
            if arguments := os.environ.get("KNOWNGOOD_SQUASHFS_ARGS", _SQUASHFS):
                command += [f"--mksquashfs-args={arguments}"] if _takes_squashfs_arguments() else []
            command += [str(work / "draft.sif"), source(work)]
            progress.log(f"{shlex.join(command)}\n")
            # It unpacks the whole image, which /tmp is often too small for.
            status = processes.run(command, lines.append, {"APPTAINER_TMPDIR": name, **os.environ})
            said = redact.hide("".join(lines[-15:]))
            progress.log(said)
            if status:
                raise host_fault(said, said) or HostError(f"apptainer cannot convert {image.tag}", None, said)
            (work / "draft.sif").chmod(0o444)
            (work / "draft.sif").rename(target)
    return target


def content_of(name: str, folder: Path) -> str:
    """The SHA-256 of the user's SIF file. Its gigabytes are read again only once it has been touched."""
    path = (folder / os.path.expanduser(name)).resolve()
    if not path.is_file():
        raise HostError(f"there is no file {name}", "Its path is relative to the matrix file.")
    status = path.stat()
    state = [str(path), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns]
    known = cache_path("sif", f"{fingerprint(state)[:24]}.sha256")
    if not known.exists():
        write_atomically(known, file_hash(path).encode())
    return known.read_text()


def variables_of(file: Path) -> Pairs:
    """Those that the image sets, as far as its scripts can be read without running them."""
    scripts = processes.output_of([program(), "inspect", "--environment", str(file)]).stdout
    found = re.findall(
        r"""^\s*(?:export\s+)?(\w+)=["']?(?:\$\{\1:-)?["']?(.*?)["'}]*$""", scripts, re.MULTILINE
    )
    return tuple(found)


def of_file(name: str, folder: Path, progress: Progress) -> Existing:
    """A copy is tested, so that no pass goes to a file that was replaced while its job was queued."""
    content = content_of(name, folder)
    target = path_of(content)
    with FileLock(cache_dir("locks") / f"sif-{target.stem}.lock"):
        if not target.exists():
            progress.show("copying")
            with tempfile.TemporaryDirectory(dir=scratch_dir()) as work:
                draft = Path(shutil.copyfile(folder / os.path.expanduser(name), Path(work, "draft.sif")))
                if file_hash(draft) != content:
                    raise HostError(f"{name} changed while it was being read")
                draft.chmod(0o444)
                draft.rename(target)
    done = processes.output_of([program(), "inspect", "--runscript", str(target)])
    if done.returncode:
        raise HostError(f"apptainer cannot read {name}", None, done.stderr[-2000:])
    # A file that was made from a Docker image keeps that image's entry point here.
    entrypoint = re.search(r"^OCI_ENTRYPOINT=('.*')$", done.stdout, re.MULTILINE)
    words = shlex.split(shlex.split(entrypoint[1])[0]) if entrypoint else []
    id = f"sha256:{content}"
    return Existing(Image(id, id, content, target.stat().st_size), tuple(words))

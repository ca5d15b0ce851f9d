"""A minimal Debian root file system, put together from a mirror's packages with no root and no tools."""

import contextlib
import copy
import hashlib
import io
import lzma
import re
import shutil
import subprocess
import tarfile
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlsplit

from knowngood.core import net, redact, threads
from knowngood.core.errors import HostError
from knowngood.core.model import Indexes
from knowngood.core.redact.known import tokens_in_path

SUITE = "bookworm"
PACKAGES_DIR = "var/cache/bootstrap"
_NAME = "the debian index"
_INDEX = "main/binary-amd64/Packages.xz"
_KEYRING = Path("/usr/share/keyrings/debian-archive-keyring.gpg")
# For hosts that are not Debian: its "stable" and "automatic" keys for SUITE, from debian-archive-keyring.
_OWN_KEYRING = Path(__file__).with_name(f"debian-{SUITE}.gpg")
_MERGED = ("bin", "sbin", "lib", "lib64")
_FIX = "Set KNOWNGOOD_DEBIAN_INDEX to the URL of a Debian mirror, or name another base_image."
_NO_GPGV = "Install gpgv, which some systems have in gnupg2, or name another base_image."
# As in Debian's own slim images.
_SETTINGS = {
    "etc/dpkg/dpkg.cfg.d/slim": "force-unsafe-io\n"
    "path-exclude /usr/share/doc/*\npath-include /usr/share/doc/*/copyright\n"
    "path-exclude /usr/share/info/*\npath-exclude /usr/share/locale/*/*\npath-exclude /usr/share/man/*/*\n",
    "etc/apt/apt.conf.d/slim": 'Acquire::Languages "none";\nDir::Cache::pkgcache "";\n'
    'Dir::Cache::srcpkgcache "";\nDPkg::Post-Invoke { "rm -f /var/cache/apt/archives/*.deb"; };\n',
    "var/lib/dpkg/status": "",
}
_UNWANTED = re.compile(r"usr/share/(doc|info|locale|man)/.")

Stanza = dict[str, str]


def host_mirror() -> str:
    """The Debian mirror that this host's own apt uses."""
    for path in (Path("/etc/apt/sources.list"), *sorted(Path("/etc/apt/sources.list.d").glob("debian*"))):
        text = path.read_text(errors="replace") if path.is_file() else ""
        if found := re.search(r"^(?:deb|URIs:)[^#\n]*?(https?://\S+/debian)/?(?:\s|$)", text, re.MULTILINE):
            return found[1]
    raise HostError("the base image cannot be pulled, and no Debian mirror is known to make one from", _FIX)


def _fetch(url: str, sha256: str | None = None) -> bytes:
    data = net.get(url)
    if data is None:
        raise HostError(f"{_NAME} answered 404", _FIX, redact.hide(url))
    if sha256 and hashlib.sha256(data).hexdigest() != sha256:
        raise HostError(f"hash mismatch for {url.rpartition('/')[2]} from {_NAME}")
    return data


def _release(mirror: str) -> str:
    """The mirror's list of hashes, if Debian has signed it. https only says who the mirror is."""
    signed = _fetch(f"{mirror}/dists/{SUITE}/InRelease")
    if not shutil.which("gpgv"):
        raise HostError(f"the signature of {_NAME} cannot be checked, since this host has no gpgv", _NO_GPGV)
    keyrings = [f"--keyring={path}" for path in (_KEYRING, _OWN_KEYRING) if path.is_file()]
    command = ["gpgv", "--status-fd=2", *keyrings, "--output=-"]
    done = subprocess.run(command, input=signed, capture_output=True, check=False)
    said = set(re.findall(rb"^\[GNUPG:\] (\w+)", done.stderr, re.MULTILINE))
    # The file bears several signatures, and the keyrings may know only some of them.
    if b"GOODSIG" not in said or b"BADSIG" in said:
        raise HostError(
            f"{_NAME} has no good signature of Debian's", _FIX, done.stderr.decode(errors="replace")
        )
    return done.stdout.decode()


def index_file(mirror: str, name: str) -> bytes:
    """One of the suite's indexes, with the hash that Debian has signed."""
    listed = re.search(rf"^ (\w{{64}}) +\d+ {re.escape(name)}$", _release(mirror), re.MULTILINE)
    if not listed:
        raise HostError(f"{_NAME} does not list {name}", _FIX)
    return _fetch(f"{mirror}/dists/{SUITE}/{name}", listed[1])


def _stanzas(mirror: str) -> dict[str, Stanza]:
    text = lzma.decompress(index_file(mirror, _INDEX)).decode()
    field = re.compile(
        r"^(Package|Essential|Priority|Depends|Pre-Depends|Filename|SHA256): (.*)", re.MULTILINE
    )
    stanzas = (dict(field.findall(block)) for block in text.split("\n\n") if block)
    return {stanza["Package"]: stanza for stanza in stanzas}


def _closure(stanzas: dict[str, Stanza]) -> list[Stanza]:
    wanted = [name for name, stanza in stanzas.items() if stanza.get("Priority") == "required"]
    wanted += ["apt", "usr-is-merged"]
    chosen = set(wanted)
    while wanted:
        stanza = stanzas[wanted.pop()]
        for need in filter(None, f"{stanza.get('Pre-Depends', '')},{stanza.get('Depends', '')}".split(",")):
            options = [re.split(r"[ :(]", option.strip())[0] for option in need.split("|")]
            real = [name for name in options if name in stanzas]
            if real and not chosen.intersection(real):
                chosen.add(real[0])
                wanted.append(real[0])
    return [stanzas[name] for name in sorted(chosen)]


def _contents(package: bytes) -> Iterator[tuple[tarfile.TarInfo, io.BytesIO | None]]:
    """The files of a .deb, which is an ar archive around a tar, with /bin and /lib moved under /usr."""

    def merged(name: str) -> str:
        name = name.removeprefix("./")
        return f"usr/{name}" if name.split("/")[0] in _MERGED else name

    offset = 8
    while not package.startswith(b"data.tar", offset):
        size = int(package[offset + 48 : offset + 58])
        offset += 60 + size + size % 2
    with tarfile.open(fileobj=io.BytesIO(package[offset + 60 :])) as archive:
        for member in archive:
            entry = copy.copy(member)
            entry.name = merged(member.name)
            if member.islnk():
                entry.linkname = merged(member.linkname)
            if not _UNWANTED.match(entry.name):
                stream = archive.extractfile(member) if member.isfile() else None
                yield entry, io.BytesIO(stream.read()) if stream else None


def sources_list(mirror: str) -> str:
    """What the image's own apt is told. An image may be pushed, so it gets no path that could be secret."""
    candidates = [mirror] if urlsplit(mirror).path in ("", "/debian") else []
    with contextlib.suppress(HostError):
        if not tokens_in_path(urlsplit(own := host_mirror()).path):
            candidates.append(own)
    if not candidates:
        return "# The mirror's URL is private. knowngood's builds take it from KNOWNGOOD_DEBIAN_INDEX.\n"
    return f"deb {redact.without_logins(candidates[0])} {SUITE} main\n"


def write_unconfigured_root(mirror: str, target: Path) -> None:
    """A tar in which dpkg can run, holding in ``PACKAGES_DIR`` the packages that it has yet to install."""
    mirror = mirror.rstrip("/")
    redact.learn(Indexes(debian=mirror))
    stanzas = _closure(_stanzas(mirror))
    packages = threads.in_order(lambda it: _fetch(f"{mirror}/{it['Filename']}", it["SHA256"]), stanzas, 4)
    files = {name: text.encode() for name, text in _SETTINGS.items()}
    files["etc/apt/sources.list"] = sources_list(mirror).encode()
    with tarfile.open(target, "w") as root:
        for stanza, package in zip(stanzas, packages, strict=True):
            files[f"{PACKAGES_DIR}/{stanza['Package']}.deb"] = package
            for entry, stream in _contents(package):
                root.addfile(entry, stream)
        for link, to in (*((name, f"usr/{name}") for name in _MERGED), ("usr/bin/awk", "mawk")):
            entry = tarfile.TarInfo(link)
            entry.type, entry.linkname = tarfile.SYMTYPE, to
            root.addfile(entry)
        for name, data in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(data)
            root.addfile(entry, io.BytesIO(data))

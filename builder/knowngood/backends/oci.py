"""What identifies an image, and a folder of images in the OCI layout, which holds each layer once."""

import gzip
import hashlib
import io
import json
import os
import posixpath
import re
import shutil
import tarfile
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any

from filelock import FileLock

from knowngood.core import redact, threads
from knowngood.core.errors import HostError, NotRunnable
from knowngood.core.files import write_atomically
from knowngood.core.model import LABEL, fingerprint
from knowngood.evidence.record import Image
from knowngood.facts.gpus import NO_ARM
from knowngood.trials.found import Existing

_RUN_CONFIGURATION = ("Env", "Entrypoint", "Cmd", "User", "WorkingDir", "Volumes")
_TYPE = "application/vnd.oci.image"
_CONTENT = f"{LABEL}.content"
_BLOCK = 1 << 20

Descriptor = dict[str, Any]
"""A blob's media type, digest and size."""


def image_content(attributes: Mapping[str, Any]) -> str:
    """A hash of the layers and the run configuration. Unlike the id, it survives a push or a re-export."""
    config = attributes.get("Config") or {}
    return fingerprint(
        [attributes["RootFS"].get("Layers", []), [config.get(key) or None for key in _RUN_CONFIGURATION]]
    )


def as_existing(name: str, attributes: Mapping[str, Any]) -> Existing:
    """The user's image of this name, from what ``docker image inspect`` says of it."""
    if (processor := attributes.get("Architecture") or "amd64") != "amd64":
        raise NotRunnable(f"{name} is an image for {processor}. {NO_ARM}")
    config = attributes.get("Config") or {}
    env = learn_variables(attributes)
    digests = (it for it in attributes.get("RepoDigests") or () if _repository(it) == _repository(name))
    pushed = name if "@" in name else min(digests, default=None)
    id = attributes["Id"]
    image = Image(id, id, image_content(attributes), attributes.get("Size", 0), pushed=pushed)
    entrypoint = list(config.get("Entrypoint") or ())
    for place, word in enumerate(entrypoint):  # The tests start in another folder.
        if word.startswith("./") or (place and re.fullmatch(r"\w[\w./-]*\.sh", word)):
            entrypoint[place] = posixpath.normpath(posixpath.join(config.get("WorkingDir") or "/", word))
    return Existing(
        image, tuple(entrypoint), (config.get("User") or "").partition(":")[0], env.get("PATH", "")
    )


def learn_variables(attributes: Mapping[str, Any]) -> dict[str, str]:
    """An image's own variables, which the redactor is told of: a check inherits them, and may print them."""
    env = dict(each.partition("=")[::2] for each in (attributes.get("Config") or {}).get("Env") or ())
    redact.learn(env=env.items())
    return env


def _repository(reference: str) -> str:
    return re.sub(r"^docker\.io/(library/)?|(:[\w.-]+)?(@.*)?$", "", reference)


class Layout:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def holds(self, content: str) -> bool:
        return any(_content_of(entry) == content for entry in self._entries())

    def add(self, image: Image, archive: IO[bytes]) -> None:
        """Adds the image from a stream in the format of ``docker save``."""
        (self.folder / "blobs/sha256").mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self.folder, prefix=".draft-") as name:
            draft = Layout(Path(name))
            files = draft._unpack(archive)
            (listed,) = json.loads(draft._path(files["manifest.json"]).read_bytes())
            config = files[listed["Config"]] | {"mediaType": f"{_TYPE}.config.v1+json"}
            layers = [files[layer] for layer in listed["Layers"]]
            body = {"schemaVersion": 2, "mediaType": f"{_TYPE}.manifest.v1+json", "config": config}
            entry = draft._store(io.BytesIO(json.dumps(body | {"layers": layers}).encode()))
            for blob in {draft._path(each) for each in (config, *layers, entry)}:
                os.replace(blob, self.folder / blob.relative_to(draft.folder))
        name = image.tag.rpartition(":")[2]
        annotations = {"org.opencontainers.image.ref.name": name, _CONTENT: image.content}
        entry |= {"mediaType": body["mediaType"], "annotations": annotations}
        with FileLock(self.folder / ".lock"):
            self._write_index([*(it for it in self._entries() if _content_of(it) != image.content), entry])

    def verify(self, image: Image) -> None:
        """Reads every layer, so that what was damaged or swapped on the way is never tested as this image."""
        try:
            manifest = self._manifest(image)
            config = json.loads(self._path(manifest["config"]).read_bytes())
            layers = threads.in_order(self._unpacked_digest, manifest["layers"], 4)
            found = image_content({"RootFS": {"Layers": layers}, "Config": config["config"]})
        except (OSError, EOFError, ValueError, LookupError) as error:
            raise self._damaged(image, error) from None
        if found != image.content:
            raise self._damaged(image, "its content is not the one that was recorded")

    def with_only(self, image: Image, target: Path) -> None:
        """Makes a layout that holds this image alone, for programs that cannot choose one."""
        (entry,) = (each for each in self._entries() if _content_of(each) == image.content)
        manifest, single = self._manifest(image), Layout(target)
        (target / "blobs/sha256").mkdir(parents=True)
        for blob in {self._path(each) for each in (entry, manifest["config"], *manifest["layers"])}:
            # Not a symbolic link, which Apptainer refuses from 1.6 on.
            try:
                os.link(blob.resolve(), target / blob.relative_to(self.folder))
            except OSError:
                shutil.copyfile(blob, target / blob.relative_to(self.folder))
        single._write_index([entry])

    def archive(self, image: Image) -> Iterator[bytes]:
        """The image in the format of ``docker load``, block by block."""
        manifest = self._manifest(image)
        config, *layers = (self._path(each) for each in (manifest["config"], *manifest["layers"]))
        tags = [] if image.is_existing else [image.tag]
        listed = {"Config": config.name, "RepoTags": tags, "Layers": [each.name for each in layers]}
        text = json.dumps([listed]).encode()
        yield _header("manifest.json", len(text)) + text + _padding(len(text))
        for path in dict.fromkeys((config, *layers)):
            yield _header(path.name, path.stat().st_size)
            with path.open("rb") as stream:
                while block := stream.read(_BLOCK):
                    yield block if len(block) == _BLOCK else block + _padding(len(block))
        yield bytes(2 * tarfile.BLOCKSIZE)

    def _entries(self) -> list[Descriptor]:
        path = self.folder / "index.json"
        try:
            return list(json.loads(path.read_bytes())["manifests"]) if path.exists() else []
        except (ValueError, LookupError, TypeError) as error:
            raise HostError(f"{path} is damaged: {error}", "Copy the folder again.") from None

    def _write_index(self, entries: list[Descriptor]) -> None:
        write_atomically(self.folder / "oci-layout", b'{"imageLayoutVersion": "1.0.0"}')
        index = {"schemaVersion": 2, "manifests": entries}
        write_atomically(self.folder / "index.json", json.dumps(index, indent=1).encode())

    def _manifest(self, image: Image) -> dict[str, Any]:
        (entry,) = (each for each in self._entries() if _content_of(each) == image.content)
        return dict(json.loads(self._path(entry).read_bytes()))

    def _path(self, blob: Descriptor) -> Path:
        if not re.fullmatch(r"sha256:[0-9a-f]{64}", blob["digest"]):
            raise ValueError("a digest is not a SHA-256")
        return self.folder / "blobs" / str(blob["digest"]).replace(":", "/")

    def _unpack(self, archive: IO[bytes]) -> dict[str, Descriptor]:
        """Stores each file of the archive as a blob. A layer that comes twice is a link the second time."""
        (self.folder / "blobs/sha256").mkdir(parents=True)
        files, links = {}, {}
        with tarfile.open(fileobj=archive, mode="r|", bufsize=_BLOCK) as members:
            for member in members:
                if member.issym():
                    folder = posixpath.dirname(member.name)
                    links[member.name] = posixpath.normpath(posixpath.join(folder, member.linkname))
                elif member.isfile() and (stream := members.extractfile(member)):
                    files[member.name] = self._store(stream)
        return files | {name: files[target] for name, target in links.items()}

    def _store(self, stream: IO[bytes]) -> Descriptor:
        digest, draft = hashlib.sha256(), self.folder / "blob"
        with draft.open("w+b") as file:
            while block := stream.read(_BLOCK):
                threads.pause()
                digest.update(block)
                file.write(block)
            size = file.tell()
            file.seek(0)
            kind = "tar+gzip" if file.read(2) == b"\x1f\x8b" else "tar"
        blob = {
            "mediaType": f"{_TYPE}.layer.v1.{kind}",
            "digest": f"sha256:{digest.hexdigest()}",
            "size": size,
        }
        draft.replace(self._path(blob))
        return blob

    def _unpacked_digest(self, layer: Descriptor) -> str:
        digest, path = hashlib.sha256(), self._path(layer)
        with gzip.open(path) if layer["mediaType"].endswith("gzip") else path.open("rb") as stream:
            while block := stream.read(_BLOCK):
                digest.update(block)
        return f"sha256:{digest.hexdigest()}"

    def _damaged(self, image: Image, why: object) -> HostError:
        return HostError(
            f"{image.tag} is damaged in {self.folder}: {why}", "Copy the folder again, or export it anew."
        )


def _content_of(entry: Descriptor) -> str | None:
    content: str | None = entry.get("annotations", {}).get(_CONTENT)
    return content


def _header(name: str, size: int) -> bytes:
    entry = tarfile.TarInfo(name)
    entry.size = size
    return entry.tobuf()


def _padding(size: int) -> bytes:
    return bytes(-size % tarfile.BLOCKSIZE)

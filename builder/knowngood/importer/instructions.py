"""Adds what install commands and lists of packages ask for to the survey, without running them."""

import dataclasses
import posixpath
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from msgspec.structs import replace
from packaging.utils import canonicalize_name

from knowngood import facts
from knowngood.core.errors import InputError
from knowngood.core.model import Dependency, Source
from knowngood.core.redact.shapes import SECRET_NAME
from knowngood.facts.gpus import NO_ROCM
from knowngood.importer.claims import RUNTIME, Claim, SourcePackage, Trust
from knowngood.importer.commands import InstallCommand, ShellCommand, parse_install, public_url, settings_of
from knowngood.importer.indexes import IndexUse
from knowngood.importer.survey import NO_FILES, Survey
from knowngood.project.conda import conda_needs
from knowngood.project.requirements import Requirements, add_line, guess_name, parse_lines

# Run-time libraries and programs that Debian and Ubuntu name alike. The rest of an apt line is mostly tools.
_APT = re.compile(
    r"ffmpeg|sox|libsox-fmt-\w+|espeak(-ng)?|libsndfile1(-dev)?|libgl1|libglib2\.0-0|libsm6|libxext6|libegl1"
    r"|libxrender(1|-dev)|libosmesa6(-dev)?|libglu1-mesa|libgomp1|libaio-dev|libturbojpeg0-dev|portaudio19-dev"
    r"|libmagickwand-dev|imagemagick|poppler-utils|tesseract-ocr|graphviz|libopenmpi-dev|libgeos-dev"
)
_INSTALLERS = ("pip", "uv", "openmim", "poetry", "pre-commit")
# knowngood chooses the compiler and the GPUs itself.
_OWN_VARIABLES = re.compile(
    r"CC|CXX|\w*FLAGS|CUDA_\w+|FORCE_CUDA|TORCH_\w+|MAX_JOBS|\w*PATH|(PIP|UV|GIT)_\w+"
)
_MAIN_LIST = re.compile(r"(\./)?requirements\.txt")


@dataclass
class Instructions:
    survey: Survey
    own_names: set[str] = field(default_factory=set)
    """What the repository and its packages are called, as ``squeezed`` gives them."""
    files: dict[str, str] = field(default_factory=dict)
    """The requirements and conda files that the commands install, each with the command's place."""
    folders: dict[str, SourcePackage] = field(default_factory=dict)
    """The repository's folders that they install."""
    count: int = 0
    _clones: dict[str, Source] = field(default_factory=dict)
    _folder: str = "."
    _block: str = ""

    def follow(self, commands: Iterable[ShellCommand]) -> None:
        self._folder, settings = ".", dict[str, str]()
        for command in commands:
            is_installed = any(each.source == self._clones.get(self._folder) for each in self.survey.packages)
            if command.block != self._block and (self._folder not in self._clones or is_installed):
                self._folder = "."
            self._block = command.block
            program, *rest = command.words
            if program in ("cd", "pushd", "popd"):
                self._folder = self._path(rest[0]) if rest and rest[0] != "-" else "."
            elif program == "git":
                self._git(rest)
            elif install := parse_install(command.words, settings | command.env):
                settings |= (further := settings_of(command.words))
                self.count += not (command.aside or further)
                self.install(install, command)

    def install(self, install: InstallCommand, command: ShellCommand) -> None:
        for python in install.pythons:
            self._conda(f"python={python.removeprefix('python')}", command)
        for file in install.files:
            if (path := self._path(file)) and (self.survey.folder / path).is_file() and not command.aside:
                self.files.setdefault(path, command.where)
            elif path not in self.files:
                self.survey.leave(command.where, file, command.aside or "there is no such file here")
        left = []
        for target in install.targets:
            if install.tool == "pip":
                self.add_requirement(target, command, install.extras)
            elif not (
                self._conda(target, command) if install.tool == "conda" else self._apt(target, command)
            ):
                left.append(target.partition("=")[0])
        if left:
            why = (
                "they are no Python packages"
                if install.tool == "conda"
                else "`apt` takes only well-known libraries from it"
            )
            self.survey.leave(command.where, " ".join(left), command.aside or why)
        for url in install.urls():
            self.link(url, command)
        self.add_index_use(install, command)

    def add_index_use(self, install: InstallCommand, command: ShellCommand) -> None:
        """Records which packages the command takes from which index, even if it is set aside."""
        if install.tool == "apt" or (command.aside and not install.urls()):
            return
        names, has_source = [], False
        for target in install.targets:
            name = re.match(r"([A-Za-z0-9][\w.-]*)\s*(\[|[<>=!~;]|$)", target)
            if install.tool == "conda":
                names += [need.name for need in conda_needs(target)]
            elif name and not self._is_package(self._path(name[1])) and not self._is_itself(name[1]):
                names.append(canonicalize_name(name[1]))
            else:
                has_source |= not re.search(r"torch\w*-\d.*\.whl", target)
        is_setting = not (install.targets or install.files)
        is_for_all = has_source or is_setting or bool(install.files)
        if command.aside and command.trust != Trust.DOCKERFILE:
            is_main_list = any(
                _MAIN_LIST.fullmatch(it) or self._path(it) in self.files for it in install.files
            )
            is_for_all = is_main_list or any(re.match(r"\./?(\[|$)", target) for target in install.targets)
        pages = [page if re.match(r"\w+://|[$<{]", page) else self._path(page) for page in install.pages]
        use = IndexUse(dataclasses.replace(install, pages=pages), command.where, tuple(names), is_for_all)
        self.survey.index_uses.append(use)

    def _is_itself(self, name: str) -> bool:
        """A nightly build has the same modules, and would replace those of the checkout."""
        return squeezed(name).removesuffix("nightly") in self.own_names and self._is_package(".")

    def link(self, url: str, command: ShellCommand) -> None:
        """An index or a page of wheels. Its URL often names a torch and a CUDA."""
        if torch := re.search(r"/(?:torch-?|pt)(\d+\.\d+)", url):
            self._claim(Dependency("torch", f"=={torch[1]}.*"), command)
        if cuda := re.search(r"(?:/|\+|%2B)(cu\d{2,3})\b", url):
            self._claim(Dependency("cuda", f"=={facts.cuda_of(cuda[1])}"), command)
        if re.search("/(rocm|xpu)", url):
            self.survey.leave(command.where, url, NO_ROCM)

    def _path(self, typed: str) -> str:
        """From the repository's root. Documents often forget which folder they are in."""
        typed = re.sub(r"^\$\{?\w+\}?/?", "", typed)
        path = posixpath.normpath(posixpath.join(self._folder, typed))
        if path.split("/")[0] in self._clones:
            return path
        parts = [part for part in posixpath.normpath(typed).split("/") if part not in ("", "..")]
        inner = parts[1:] if parts and squeezed(parts[0]) in self.own_names else parts
        # An image or a notebook has the repository's files under a folder of its own, such as /app.
        copied = ["/".join(parts[start:]) for start in range(1, len(parts))] if typed.startswith("/") else []
        for each in (path, "/".join(parts) or ".", "/".join(inner) or ".", *copied):
            is_inside = not each.startswith(("/", "..")) and len(each) < 250
            if each in self._clones or (is_inside and (self.survey.folder / each).exists()):
                # `cd name` after the clone enters the repository, not the package of that name in it.
                is_root = not inner and not (self.survey.folder / each / "setup.py").exists()
                return "." if is_root else each
        return path.lstrip("./") or "."

    def _git(self, words: list[str]) -> None:
        urls = [word for word in words if re.match(r"\w+://|git@", word)]
        if words[:1] == ["clone"] and urls:
            options = dict(pairwise(words))
            rev = options.get("-b") or options.get("--branch")
            name = options.get(urls[0], "-")
            last = posixpath.basename(urls[0].rstrip("/")).removesuffix(".git")
            name = last if name.startswith("-") else posixpath.basename(name.rstrip("/"))
            if squeezed(last) in self.own_names:
                self.own_names.add(squeezed(name))
            elif not (self.survey.folder / name[:250] / "setup.py").exists():
                self._clones[name] = Source(git=public_url(urls[0]), rev=rev)
        elif words[:1] in (["checkout"], ["reset"], ["switch"]) and self._folder in self._clones:
            revs = [word for word in words[1:] if not word.startswith("-")]
            if revs:
                rev = revs[-1] if words[1] == "-b" else revs[0]
                self._clones[self._folder] = replace(
                    self._clones[self._folder], rev=rev.removeprefix("tags/")
                )

    def add_requirement(self, target: str, command: ShellCommand, extras: Sequence[str] = ()) -> None:
        found = Requirements()
        try:
            if re.search(r"[${}]|<\w+>|\.\.\.|^[\w-]+-\d+\.\d+[\w.]*(?<!\.whl)(?<!\.gz)(?<!\.zip)$", target):
                raise InputError("it has a placeholder, or a version with no `==`")
            for line in parse_lines(target):
                add_line(line, command.where, found)
        except InputError:
            return self.survey.leave(command.where, target, "pip cannot read it as it stands")
        for note in found.notes:
            self.survey.note(f"{note}.")
        has_source = any(need.source and need.name not in RUNTIME for _, need in found.needs)
        if not (found.needs or found.notes or found.urls()) or (
            has_source and self.survey.folder == NO_FILES
        ):
            return self.survey.leave(command.where, target, "only a repository's paths and URLs are followed")
        for _, need in found.needs:
            need = replace(need, extras=(*need.extras, *extras))
            bare = target.partition("[")[0]
            if (
                not need.source
                and self._is_package(self._path(bare))
                and squeezed(bare) not in self.own_names
            ):
                need = replace(need, source=Source(path=bare))
            if need.source and need.name not in RUNTIME:
                self._source(need, need.source, command)
            elif need.name in _INSTALLERS:
                self.survey.leave(command.where, need.name, "it is a tool, which the project does not import")
            elif self._is_itself(need.name):
                self.survey.leave(command.where, target, "the repository itself is installed in its place")
            else:
                self._claim(need, command)
        return None

    def _is_package(self, path: str) -> bool:
        return any((self.survey.folder / path[:250] / it).is_file() for it in ("setup.py", "pyproject.toml"))

    def _source(self, need: Dependency, source: Source, command: ShellCommand) -> None:
        if source.git and squeezed(guess_name(Source(git=source.git))) in self.own_names:
            source = Source(path=posixpath.normpath(source.subdirectory or "."))
        elif source.path:
            clone, _, inside = (path := self._path(source.path)).partition("/")
            is_clone = clone in self._clones
            source = (
                replace(self._clones[clone], subdirectory=inside or None) if is_clone else Source(path=path)
            )
            need = replace(need, name=guess_name(source))
        env = {
            name: it
            for name, it in command.env.items()
            if not (_OWN_VARIABLES.fullmatch(name) or SECRET_NAME.search(name) or "$" in it)
        }
        for name in sorted(command.env.keys() - env.keys()):
            self.survey.leave(command.where, name, "these variables belong to the machine that builds")
        package = SourcePackage(need.name, source, f"{command.where} installs it", need.extras, env)
        shown = str(source.path or source.git or source.url)
        if command.aside and source.path != ".":
            self.survey.leave(command.where, shown, command.aside)
        elif source.path is None:
            self.survey.packages.append(package)
        elif source.path.startswith(("/", "..")) or not (self.survey.folder / source.path[:250]).exists():
            self.survey.leave(command.where, shown, "the repository has no such folder")
        elif command.aside or self.folders.setdefault(source.path, package) is not package:
            first = self.folders.get(source.path)
            others = [*(it for it in need.extras if not first or it not in first.extras), *env]
            if others:
                self.survey.leave(
                    command.where,
                    ", ".join(others),
                    command.aside or "an earlier command installs the project without them",
                )

    def _conda(self, spec: str, command: ShellCommand) -> bool:
        for need in (needs := conda_needs(spec)):
            self._claim(need, command)
        name = re.split("[=<> ]", spec.rpartition("::")[2])[0]
        return bool(needs) or name == "pip" or self._apt(name, command)

    def _apt(self, name: str, command: ShellCommand) -> bool:
        name = {"libgl1-mesa-glx": "libgl1"}.get(name, name)
        if is_taken := bool(_APT.fullmatch(name)) and not command.aside:
            self.survey.apt.setdefault(name, command.where)
        return is_taken

    def _claim(self, need: Dependency, command: ShellCommand) -> None:
        if need.name in RUNTIME or not command.aside:
            self.survey.claims.append(Claim(need, command.where, command.trust))
        else:
            self.survey.mentions.append((Claim(need, command.where, command.trust), command.aside))


def squeezed(name: str) -> str:
    """One spelling for ``My-Model``, ``my_model`` and ``mymodel``."""
    return re.sub(r"[^a-z0-9]", "", name.lower())

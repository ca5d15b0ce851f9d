"""Small installed distributions, with modules that are really compiled."""

import subprocess
import sysconfig
from dataclasses import dataclass
from pathlib import Path

SUFFIX = sysconfig.get_config_var("EXT_SUFFIX")
# The least that a worker needs. Its launcher takes the arguments that torch's took before 1.4.
TORCH = {
    "torch/__init__.py": "from . import version\n__version__ = '1.0'\n_C = None\n"
    "manual_seed = str\nclass device(str): type = 'cpu'",
    "torch/version.py": "cuda = None",
    "torch/utils/data/distributed.py": "",
    "torch/distributed/launch.py": """
import argparse, os, subprocess, sys
parser = argparse.ArgumentParser()
for option in ("nnodes", "node_rank", "nproc_per_node", "master_addr", "master_port"):
    parser.add_argument("--" + option)
parser.add_argument("--use_env", action="store_true")
parser.add_argument("script")
parser.add_argument("rest", nargs=argparse.REMAINDER)
given = parser.parse_args()
size = int(given.nproc_per_node)
first, world = size * int(given.node_rank), str(size * int(given.nnodes))
places = [dict(os.environ, RANK=str(first + n), LOCAL_RANK=str(n), WORLD_SIZE=world) for n in range(size)]
for process in [subprocess.Popen([sys.executable, given.script, *given.rest], env=env) for env in places]:
    process.wait()
""",
}


@dataclass
class Library:
    """A shared library. ``needs`` is one that it is linked to, and that is nowhere on the loader's path."""

    body: str = ""
    needs: str = ""

    def source(self, name):
        return f"void absent(void); void *use(void) {{ {self.body}; return 0; }}"

    def build(self, path: Path):
        command = ["gcc", "-shared", "-fPIC", "-w", "-xc", "-"]
        linked = []
        if self.needs:
            stub = path.with_name("stub.so")
            subprocess.run([*command, f"-Wl,-soname,{self.needs}", "-o", stub], input=b"", check=True)
            linked = ["-xnone", "-Wl,--no-as-needed", stub]
        source = self.source(path.name.partition(".")[0]).encode()
        include = f"-I{sysconfig.get_path('include')}"
        subprocess.run(
            [*command, include, *linked, f"-Wl,-soname,{path.name}", "-o", path], input=source, check=True
        )
        if self.needs:
            stub.unlink()


class Extension(Library):
    """A compiled module, which runs ``body`` as it is imported."""

    def source(self, name):
        return f"""
            #include <Python.h>
            #include <signal.h>
            void absent(void);
            static PyModuleDef module = {{PyModuleDef_HEAD_INIT, "{name}"}};
            PyMODINIT_FUNC PyInit_{name}(void) {{ {self.body}; return PyModule_Create(&module); }}
        """


def install(site: Path, name, files, top_level=None, requires=(), egg=False):
    """``files`` gives text or a library by path, where ``*`` is this Python's suffix. None is a lost file."""
    paths = [file.replace("*", SUFFIX) for file in files]
    for file, content in zip(paths, files.values(), strict=True):
        path = site / file
        if site in path.resolve().parents:
            path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, Library):
            content.build(path)
        elif content is not None:
            path.write_text(content)
    info = site / f"{name.replace('-', '_')}-1.0.{'egg' if egg else 'dist'}-info"
    info.mkdir()
    headers = [f"Name: {name}", "Version: 1.0", *(f"Requires-Dist: {each}" for each in requires)]
    (info / ("PKG-INFO" if egg else "METADATA")).write_text("\n".join(headers) + "\n")
    if not egg:
        (info / "RECORD").write_text("".join(f"{file},,\n" for file in paths))
    if top_level is not None:
        (info / "top_level.txt").write_text("\n".join(top_level))

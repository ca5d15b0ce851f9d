"""A start check passes once a script's imports have loaded and it reaches its parser or its first work."""

import pytest

from smoke.own_checks import PYTHON, finish, make_project, outcome, start

PARSE = "import argparse\nparser = argparse.ArgumentParser()\nparser.add_argument('--n')\n"
ARGS = PARSE + "args = parser.parse_args()\n"
NEEDS_ARGS = PARSE + "parser.add_argument('data')\nargs = parser.parse_args()\n"
NEVER = "raise RuntimeError('it went on')\n"
MAIN = "if __name__ == '__main__':\n    "
MODULES = {
    "options.py": ARGS,
    "strict.py": NEEDS_ARGS,
    "uses_options.py": "from options import args\nassert args.n is None",
    "incompatible.py": "import os\nos.float",
    "strict_then_absent.py": "import strict\nimport absent",
    "reads.py": "open('data/words.txt')\nimport absent",
    "lib/far.py": "",
    "lazy.py": "def run():\n    import absent\nclass Trainer:\n    def __init__(self): run()\n"
    "def either():\n    try:\n        import json\n        return json\n    except ImportError: pass\n"
    "    import absent",
    "pkg/__init__.py": "",
    "pkg/good.py": ARGS + "from . import __name__\n" + NEVER,
    "pkg/bad.py": ARGS + "from . import absent",
    "pkg/cli.py": "def main():\n    import options\n    import absent",
    "site-packages/broken.py": "open('/nowhere/table.json')",
    "site-packages/wants_gpu.py": "raise RuntimeError('Found no NVIDIA driver on your system')",
    "site-packages/parses.py": PARSE + "parser.parse_known_args()",
    "bin/torchrun": PARSE + "parser.parse_known_args()\nimport os, sys\n"
    "sys.exit(os.system(sys.executable + ' -m pkg.bad') > 0)",
    "bin/tool": "import sys\nfrom pkg.cli import main\nsys.exit(main())",
}
PARSER = ("passed", "reached its argument parser")
DATA = ("passed", "stopped where it needs its data or weights")
ABSENT = ("failed", "exited with status 1: ModuleNotFoundError: No module named 'absent'")
CAUGHT = ("failed", "it caught an error and ended before any parser or work: ")
REJECTS = ("failed", "it tested its environment and ended before any parser or work")

# A script or a command, and the status and the start of the detail.
RUNS = {
    "parser": (NEEDS_ARGS + NEVER, "passed", "reached its argument parser (parser_case.py:5)"),
    "handler": (PARSE + "while True:\n    try: parser.parse_args()\n    except BaseException: pass", *PARSER),
    "click": ("import click\n@click.command()\ndef main(): 1 / 0\nmain()", *PARSER),
    "click-imports": ("import click\n@click.command()\ndef main():\n    import absent\nmain()", *ABSENT),
    "absent": ("import absent\n" + ARGS, *ABSENT),
    "after": (ARGS + "import absent", *ABSENT),
    "in-main": (ARGS + "def main():\n    import absent\n" + MAIN + "main()", *ABSENT),
    "in-other-file": ("import lazy\n" + ARGS + "lazy.run()", *ABSENT),
    "in-other-class": (ARGS + "from lazy import Trainer\nTrainer().fit()", *ABSENT),
    "in-class": (ARGS + "class A:\n    def __init__(self):\n        import absent\nif A(): pass", *ABSENT),
    "not-needed": ("import lazy\n" + ARGS + "lazy.either()\nprint(lazy.run)", *PARSER),
    "logs-crash": (
        ARGS + "try:\n    import absent\n    absent.run()\nexcept Exception:\n    traceback.print_exc()",
        *ABSENT,
    ),
    "exits-for-version": ("import sys\nif sys.version_info > (3,):\n    exit()\n" + ARGS, *REJECTS),
    "returns-for-version": ("def main():\n    if not hasattr(1, 'new'):\n        return\nmain()", *REJECTS),
    "looks-for-program": (
        "import shutil\nif not shutil.which('absent'):\n    raise FileNotFoundError('absent')",
        "failed",
        "exited with status 1: FileNotFoundError",
    ),
    "no-images": ("import glob\nfiles = glob.glob('data/*.png')\nassert len(files) > 0", *DATA),
    "unused": (ARGS + "def export():\n    import absent\nif args.n:\n    import absent\n", *PARSER),
    "subcommand": (
        "def export():\n    import absent\n" + ARGS + "parser.set_defaults(run=export)",
        *PARSER,
    ),
    "cleans-up": (
        "def clean():\n    try: {}[0]\n    except KeyError: pass\ntry: open('a.pt')\nfinally: clean()",
        *DATA,
    ),
    "optional": (ARGS + "try:\n    import absent\nexcept ImportError:\n    absent = None\n", *PARSER),
    "demanded": (ARGS + "try:\n    import absent\nexcept ImportError:\n    exit(0)\n", *ABSENT),
    "path": (
        ARGS + "import os, sys\nTOP = os.path.dirname(__file__)\nsys.path.append(TOP + '/lib')\nimport far",
        *PARSER,
    ),
    "changes-folder": (
        PARSE + "import os, sys\ndef main():\n    os.chdir('lib')\n    sys.path.append('.')\n"
        "    parser.parse_args()\nmain()\nimport far\nimport absent",
        *ABSENT,
    ),
    "given-path": (
        ARGS + "import sys\nsys.path.append(args.n)\nimport far",
        "skipped",
        "its arguments decide",
    ),
    "module-parses": ("import options\nimport uses_options\n" + NEVER, *PARSER),
    "module-then-absent": ("import options\nimport absent", *ABSENT),
    "module-then-broken": ("import options, incompatible", "failed", "exited with status 1: AttributeError"),
    "module-needs-arguments": ("import strict\n" + NEVER, *PARSER),
    "strict-then-absent": ("import strict_then_absent", *ABSENT),
    "same-line": ("import strict, absent", *ABSENT),
    "package-parses": ("import parses\n" + NEVER, "failed", "exited with status 1: RuntimeError: it went on"),
    "data": ("open('data/train.bin')\n" + NEVER, *DATA),
    "data-then-absent": ("open('data/train.bin')\nimport absent", *ABSENT),
    "module-reads": ("import reads", *ABSENT),
    "asserts-data": ("import os\nassert os.path.isdir('imagenet')", *DATA),
    "exits-for-data": ("import os, sys\nif not os.path.exists('a.pt'):\n    sys.exit(2)", *DATA),
    "says-data": ("raise RuntimeError('Dataset not found. You can use download=True')", *DATA),
    "variable": ("import os\nos.environ['RANK']", "passed", "stopped where it needs an environment variable"),
    "argv": ("import sys\nname = sys.argv[1]", "passed", "stopped where it needs its arguments"),
    "gpu": (
        "import os\nos.environ['CUDA_VISIBLE_DEVICES'] = '0'\n"
        "raise AssertionError('Torch not compiled with CUDA enabled')",
        "passed",
        "stopped where it needs a GPU",
    ),
    "package-wants-gpu": ("import wants_gpu", "skipped", "wants_gpu cannot be imported without a GPU"),
    "library": ("import ctypes\nctypes.CDLL('libabsent.so')", "failed", "exited with status 1: OSError"),
    "own-library": ("open('build/ops.so')", "failed", "exited with status 1: FileNotFoundError"),
    "own-code": ("exec(open('absent.py').read())", "failed", "exited with status 1: FileNotFoundError"),
    "program": (
        "import subprocess\nsubprocess.run('absent')",
        "failed",
        "exited with status 1: FileNotFound",
    ),
    "package-file": ("import broken", "failed", "exited with status 1: FileNotFoundError"),
    "version": (
        "import sys\nassert sys.version == '2'\n" + ARGS,
        "failed",
        "exited with status 1: Assertion",
    ),
    "swallows": ("try:\n    import absent\nexcept ImportError:\n    raise SystemExit\n" + ARGS, *CAUGHT),
    "swallows-quietly": ("try:\n    import absent\nexcept ImportError:\n    print('install it')", *CAUGHT),
    "swallows-all": ("try:\n    import incompatible\nexcept Exception:\n    pass", *CAUGHT),
    "fallback": ("try:\n    import absent\nexcept ImportError:\n    import json", "passed", "ran to its end"),
    "leaves-early": ("import sys\nif len(__name__):\n    sys.exit()\nimport absent", *ABSENT),
    "server": (
        "import socket\nsocket.socket().listen()\n" + NEVER,
        "passed",
        "reached the start of its server",
    ),
    "window": ("import tkinter\ntkinter.Tk()\n" + NEVER, "passed", "reached its first window"),
    "endless": ("import time\ntime.sleep(1000)", "passed", "was still running 2 s after its imports"),
    "dash-m": ([PYTHON, "-m", "pkg.good"], *PARSER),
    "dash-m-bad": ([PYTHON, "-m", "pkg.bad"], "failed", "exited with status 1: ImportError"),
    "console-script": ([PYTHON, "bin/tool"], *ABSENT),
    "launcher": ([PYTHON, "bin/torchrun"], "failed", "exited with status 1: ImportError"),
    "own-path": (["sh", "-c", "PYTHONPATH=. python pkg/../options.py"], *PARSER),
    "hidden-status": (["sh", "-c", "python -m pkg.bad; true"], "failed", "ImportError"),
    "no-python": (["true"], "failed", "it ended with no sign"),
}


@pytest.fixture(scope="module")
def entries(tmp_path_factory):
    scripts = {f"{name}_case.py": run for name, (run, _, _) in RUNS.items() if isinstance(run, str)}
    project = make_project(tmp_path_factory.mktemp("project"), MODULES | scripts)
    checks = [
        {"name": name, "start": True, "cwd": str(project), "timeout": 8 if "endless" in name else None}
        | ({"script": str(project / f"{name}_case.py")} if isinstance(run, str) else {"command": run})
        for name, (run, _, _) in RUNS.items()
    ]
    path = [project, project / "site-packages"]
    return finish(start(project, checks, "--level=cpu", path=path))


@pytest.mark.parametrize("name", RUNS)
def test_where_a_script_stops(entries, name):
    (status, detail), (_, *expected) = outcome(entries[name]), RUNS[name]
    assert [status, detail[: len(expected[1])]] == expected, detail

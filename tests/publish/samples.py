"""Made-up rows and results. They test how evidence is shown, and are evidence of nothing."""

import hashlib

import msgspec

from commands import run_knowngood
from knowngood.core.model import LEVELS, is_gpu_level
from knowngood.evidence import store
from knowngood.evidence.criteria import PassCriteria
from knowngood.evidence.model import Evidence, Row
from knowngood.evidence.record import Attempt, CheckRun, Host, Image, Rank, Result
from knowngood.matrix.plan import load_plan
from knowngood.recipe.lock.model import Lock, Pin
from knowngood.recipe.stored import recipe_hash, stored_files

GPUS = {"7.0": "Tesla V100", "8.0": "NVIDIA A100", "9.0": "NVIDIA H100"}


def digest(text):
    return hashlib.sha256(text.encode()).hexdigest()


def run(level, status="passed", sm=None, **fields):
    defaults = {
        "reason": None,
        "image": None,
        "recipe": digest("recipe"),
        "time": "2026-01-02T03:04:05.000000Z",
    }
    hardware = {"gpu": GPUS.get(sm), "gpu_count": 1 if sm else 0, "hosts": 1, "driver": sm and "535.104.05"}
    return Evidence(level=level, status=status, sm=sm, **{**defaults, **hardware, **fields})


def row(status, *runs, python="3.10", torch="2.1.2", cuda="12.1", mmcv=None, **fields):
    order = ["failed", "flaky", "error", "passed", "stale", "not-run"]
    levels = {
        level: min((each.status for each in runs if each.level == level), key=order.index, default="not-run")
        for level in LEVELS
    }
    parts = [f"py{python}", f"torch{torch}", "cpu" if cuda == "cpu" else f"cu{cuda.replace('.', '')}"]
    defaults = {
        "id": "-".join([*parts, *([f"mmcv{mmcv}"] if mmcv else [])]),
        "torchvision": None,
        "packages": {},
        "reason": None,
        "image": None,
        "checks": [],
    }
    versions = {"python": python, "torch": torch, "cuda": cuda, "mmcv": mmcv}
    return Row(status=status, levels=levels, evidence=list(runs), **versions, **{**defaults, **fields})


PINS = (
    Pin(
        "python",
        "python",
        "3.10.13",
        "conda-forge:linux-64",
        "python-3.10.13-h1_0_cpython.conda",
        digest("a"),
    ),
    Pin("torch", "torch", "2.1.2+cu118", "torch:cu118", "torch-2.1.2+cu118-cp310-none-any.whl", digest("b")),
    Pin(
        "packages",
        "typing_extensions",
        "4.9.0",
        "pypi",
        "typing_extensions-4.9.0-py3-none-any.whl",
        digest("c"),
    ),
    Pin("torch", "torchvision", "0.16.2", "pypi", "torchvision-0.16.2-cp310-none-any.whl", digest("e")),
    Pin("toolchain", "gcc", "12.3.0", "conda-forge:linux-64", "gcc-12.3.0-h2_2.conda", digest("d")),
)


class Project:
    """A matrix file with recipes, to which a test adds results."""

    def __init__(self, folder, matrix):
        self.folder, self.site = folder, folder / "site"
        (folder / "matrix.toml").write_text(matrix)
        self.plan = load_plan(folder / "matrix.toml")
        self.cells = [cell for cell in self.plan.cells if cell.status == "possible"]
        for cell in self.cells:
            recipe = self.plan.recipes_dir / cell.id
            recipe.mkdir(parents=True)
            lock = Lock(inputs=cell.inputs(), date=None, cuda=cell.cuda, pins=PINS)
            (recipe / "lock.json").write_bytes(msgspec.json.encode(lock))
            (recipe / "Dockerfile").write_text(f"# {cell.id}\nFROM scratch\n")

    def save(self, cell, **fields):
        names = ("python", "torch", "torchvision", "cuda")
        result = Result(
            cell=cell.id,
            inputs=cell.inputs(),
            recipe=recipe_hash(stored_files(self.plan.recipes_dir, cell)),
            versions={name: getattr(cell, name) for name in names},
            **fields,
        )
        store.save(self.plan.results_dir, result)
        return result

    def test(self, cell, image=None, outcomes=("passed",), level="cpu", detail="", host="one"):
        """Records a build and a smoke test, with an attempt for each outcome."""
        image = image or Image(f"knowngood:{cell.id}-0", f"sha256:{digest(cell.id)}", digest(cell.id))
        where = Host(host, GPUS["8.0"], "8.0", 1, "535.104.05") if is_gpu_level(level) else Host(host)
        versions = self.save(cell, stage="build", image=image, host=Host(host)).versions
        criteria = PassCriteria.of(self.plan.smoke, self.folder)
        expected = criteria.expected(level, versions).items()
        attempts = [
            Attempt(
                1, [CheckRun(name, c.revision, c.core, [Rank(0, outcome, detail)]) for name, c in expected]
            )
            for outcome in outcomes
        ]
        facts = {"settings": criteria.settings, "suite": criteria.suite, "log": "logs/x.log"}
        self.save(cell, stage="smoke", level=level, host=where, image=image, attempts=attempts, **facts)

    def knowngood(self, *arguments, **env):
        env = {"KNOWNGOOD_CACHE_DIR": str(self.folder / "cache"), **env}
        return run_knowngood(self.folder, *arguments, env=env, status=None)

    def publish(self, *arguments, **env):
        return self.knowngood("publish", "--out", "site", *arguments, **env)

    def published(self):
        return {
            cell["id"]: cell for cell in msgspec.json.decode((self.site / "table.json").read_bytes())["cells"]
        }


def snapshot(folder):
    return {
        path.relative_to(folder).as_posix(): path.read_bytes() if path.is_file() else None
        for path in folder.rglob("*")
    }

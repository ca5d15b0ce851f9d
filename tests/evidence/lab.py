"""Made-up results for a matrix in a temporary folder. They stand in for hardware, and prove nothing."""

import itertools
from datetime import datetime, timedelta

import msgspec
from msgspec.structs import replace

from knowngood.core.model import is_gpu_level
from knowngood.core.release import VERSION
from knowngood.evidence import store
from knowngood.evidence.criteria import PassCriteria
from knowngood.evidence.record import Attempt, CheckRun, Host, Image, Problem, Rank, Result
from knowngood.evidence.table import load_table
from knowngood.explain.table import with_causes
from knowngood.matrix.plan import load_plan
from knowngood.recipe.lock.model import Lock, Pin
from knowngood.recipe.stored import stored_recipe

A100 = ("NVIDIA A100-SXM4-80GB", "8.0")
H100 = ("NVIDIA H100 PCIe", "9.0")
V100 = ("Tesla V100-SXM2-32GB", "7.0")
CAPABILITY = "index-reduce-int64"
CORE = "randperm-large"
ONE_CELL = '[[matrix]]\npython = "3.10"\ntorch = "2.1.2"\ncuda = "12.1"\n'
DIGEST = "registry.example.org/known/good@sha256:" + "ab" * 32


class Lab:
    def __init__(self, folder, matrix=ONE_CELL):
        self.folder = folder
        self.file = folder / "matrix.toml"
        self.clock = itertools.count()
        self.results = []
        folder.mkdir(exist_ok=True)
        self.write(matrix)
        for cell in self.plan.cells:
            self.render(cell)

    def write(self, matrix):
        self.file.write_text(matrix)
        self.plan = load_plan(self.file)
        self.cell = self.plan.cells[0]
        self.criteria = PassCriteria.of(self.plan.smoke, self.folder)

    def find(self, *parts):
        (cell,) = (cell for cell in self.plan.cells if all(part in cell.id for part in parts))
        return cell

    def render(self, cell=None, dockerfile="FROM scratch\n", sha256="0" * 64):
        """Another ``sha256`` is another environment. Another ``dockerfile`` is only another recipe."""
        cell = cell or self.cell
        folder = self.plan.recipes_dir / cell.id
        folder.mkdir(parents=True, exist_ok=True)
        named = [("python", "python", f"{cell.python}.13"), ("torch", "torch", cell.torch)]
        named += [("torch", "torchvision", cell.torchvision), ("mmcv", "mmcv", cell.mmcv)]
        named += [("packages", *package) for package in cell.packages]
        pins = tuple(Pin(*each, "pypi", f"{each[1]}.whl", sha256) for each in named if each[2])
        lock = Lock(
            inputs=cell.inputs(),
            date="2026-01-01",
            cuda=cell.cuda,
            mmcv_ops=cell.mmcv_ops,
            archs=cell.archs,
            apt=("g++",),
            pins=pins,
        )
        (folder / "lock.json").write_bytes(msgspec.json.encode(lock))
        (folder / "Dockerfile").write_text(f"# Rendered by knowngood\n{dockerfile}")

    def record(self, stage, cell=None, content="c1", **fields):
        cell = cell or self.cell
        tick = next(self.clock)
        named = {"python": f"{cell.python}.13", "cuda": cell.cuda, "torch": cell.torch, "mmcv": cell.mmcv}
        versions = {**named, "torchvision": cell.torchvision, "numpy": "1.26.2", **dict(cell.packages)}
        recipe = stored_recipe(self.plan.recipes_dir, cell)
        defaults = {
            "id": f"{tick:032x}",
            "time": (datetime(2026, 1, 1) + timedelta(minutes=tick)).strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
            "knowngood": VERSION,
            "inputs": cell.inputs(),
            "recipe": recipe and recipe.hash,
            "environment": recipe and recipe.environment,
            "host": Host("one"),
            "image": content
            and Image(f"knowngood:{cell.id}-{content[:12]}", f"sha256:{content}", content, 9),
            "versions": {name: version for name, version in versions.items() if version},
        }
        return Result(cell=cell.id, stage=stage, **{**defaults, **fields})

    def smoke(
        self,
        level="cpu",
        gpu=A100,
        host="one",
        fail=(),
        detail="got 3, expected 4",
        driver="535.104.05",
        **fields,
    ):
        """A result in which every check passed, but for those in ``fail``."""
        size = 2 if level.startswith("multi") else 1
        hardware = (*gpu, size, driver) if is_gpu_level(level) else ()
        where = Host(host, *hardware, nodes=2 if "node" in level else 1)
        defaults = {"settings": self.criteria.settings, "suite": self.criteria.suite}
        result = self.record("smoke", level=level, host=where, **{**defaults, **fields})
        if result.problem:
            return result

        def rank(name, number):
            if name not in fail:
                return Rank(number, "passed", seconds=len(self.results) / 7)
            return Rank(number, "failed", detail) if number == size - 1 else Rank(number, "victim", "closed")

        checks = [
            CheckRun(name, check.revision, check.core, [rank(name, number) for number in range(size)])
            for name, check in self.criteria.expected(level, result.versions).items()
            if result.only is None or name in result.only
        ]
        return replace(result, attempts=[Attempt(size, checks)])

    def flaky(self, level="cpu", **fields):
        failed, passed = self.smoke(level, fail=[CORE], **fields), self.smoke(level, **fields)
        return replace(passed, attempts=failed.attempts + passed.attempts)

    def build(self, host="one", problem=None, **fields):
        if problem:
            fields = {"content": None, "problem": Problem(problem, f"the build ended in {problem}"), **fields}
        return self.record("build", host=Host(host), **fields)

    def push(self, reference=DIGEST, **fields):
        result = self.record("push", **fields)
        return replace(result, image=replace(result.image, pushed=reference))

    def add(self, *results):
        """Saves them, and returns the first cell's row."""
        for result in results:
            store.save(self.plan.results_dir, result)
        self.results += results
        return self.table().cells[0]

    def table(self):
        return with_causes(build_table(self.plan, self.results))


def build_table(plan, results):
    """The table of these results, which need not be stored."""
    return load_table(plan, lambda ids: store.Records([result for result in results if result.cell in ids]))


def edited(result, name, **fields):
    """The result with one check of its last attempt changed or, with no fields, dropped."""
    *earlier, last = result.attempts
    assert any(run.name == name for run in last.checks)
    kept = (run for run in last.checks if fields or run.name != name)
    checks = [replace(run, **fields) if run.name == name else run for run in kept]
    return replace(result, attempts=[*earlier, replace(last, checks=checks)])


def kept(sample, value):
    """Whether all that the sample says is still there, beside any fields added since."""
    if isinstance(sample, dict):
        return all(key in value and kept(item, value[key]) for key, item in sample.items())
    if isinstance(sample, list):
        return len(sample) == len(value) and all(map(kept, sample, value))
    return sample == value

"""The hooks meet releases of torch that differ from the usual ones. Each torch here is a stand-in."""

import msgspec

from knowngood.evidence.record import Attempt, CheckRun
from knowngood.trials.blame import host_problem
from smoke.own_checks import PYTHON, finish, make_project, outcome, start

TORCH_1_5 = {
    "__init__.py": "from . import autograd, cuda, optim\nfrom .cuda.amp import grad_scaler",
    "autograd.py": "def backward(): pass",
    "optim/__init__.py": "from .optimizer import Optimizer",
    "optim/optimizer.py": "class Optimizer:\n    def __setstate__(self, state): pass",
    "cuda/__init__.py": "",
    "cuda/amp/__init__.py": "",
    "cuda/amp/grad_scaler.py": "class GradScaler: pass",
}


def run(folder, torch, code):
    project = make_project(folder, {f"site/torch/{name}": text for name, text in torch.items()})
    return finish(start(project, [{"name": "mine", "command": [PYTHON, "-c", code]}], "--level=cpu"))["mine"]


def test_a_scaler_that_cannot_be_unpickled_is_watched(tmp_path):
    assert outcome(run(tmp_path, TORCH_1_5, "import torch"))[0] == "passed"


def test_a_hook_that_breaks_is_an_error_even_if_the_script_catches_it(tmp_path):
    code = "try:\n    import torch\nexcept BaseException:\n    pass"
    entry = run(tmp_path, TORCH_1_5 | {"autograd.py": ""}, code)

    problem = host_problem(Attempt(1, [msgspec.convert(entry, CheckRun)]))
    assert problem.status == "error"
    assert problem.reason.startswith("knowngood cannot watch torch: AttributeError(")

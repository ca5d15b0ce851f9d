"""Training with the weights sharded among the ranks, by both of torch's forms of FSDP."""

from typing import Any, Dict, List

from knowngood_smoke.context import Run, require
from knowngood_smoke.lazy import Tensor, torch
from knowngood_smoke.references import dense
from knowngood_smoke.registry import check

_STEPS, _RATE, _MOMENTUM = 4, 0.25, 0.9
# Odd sizes, so that the shards are unequal or padded.
_SHAPES = {"0.weight": (11, 7), "0.bias": (11,), "2.weight": (5, 11), "2.bias": (5,)}


class _Task:
    """A network of two layers, and a batch for each step and rank."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.start = {name: run.uniform(*shape) for name, shape in _SHAPES.items()}
        self.inputs = run.uniform(_STEPS, run.world_size, 4, 7)
        self.targets = run.uniform(_STEPS, run.world_size, 4, 5)

    def network(self) -> Any:
        model = torch.nn.Sequential(torch.nn.Linear(7, 11), torch.nn.Tanh(), torch.nn.Linear(11, 5))
        model.load_state_dict(self.start)
        return model.to(self.run.device)

    def train(self, model: Any) -> None:
        run = self.run
        optimizer = torch.optim.SGD(model.parameters(), lr=_RATE, momentum=_MOMENTUM)
        for inputs, targets in zip(self.inputs[:, run.rank], self.targets[:, run.rank]):
            optimizer.zero_grad()
            (model(run.put(inputs)) - run.put(targets)).pow(2).mean().backward()
            optimizer.step()

    def trained_alone(self) -> Dict[str, Tensor]:
        """The weights that one process reaches in float64, on the batches of all ranks together."""
        weights = [values.clone().requires_grad_() for values in self.start.values()]
        velocities = [torch.zeros_like(values) for values in weights]
        for inputs, targets in zip(self.inputs, self.targets):
            hidden = (dense.matmul(inputs, weights[0].t()) + weights[1]).tanh()
            loss = (dense.matmul(hidden, weights[2].t()) + weights[3] - targets).pow(2).mean()
            for values, velocity, gradient in zip(weights, velocities, torch.autograd.grad(loss, weights)):
                values.data -= _RATE * velocity.mul_(_MOMENTUM).add_(gradient)
        return {name: values.detach() for name, values in zip(self.start, weights)}

    def judge(self, shards: List[Tensor], gathered: Dict[str, Tensor]) -> None:
        self.run.equal("names of the weights", sorted(gathered), sorted(_SHAPES))
        for name, expected in self.trained_alone().items():
            self.run.close(f"trained weights of {name}", gathered[name], expected)
        held, total = (sum(each.numel() for each in tensors) for tensors in (shards, self.start.values()))
        require(self.run.world_size == 1 or held < total, "this rank holds all the weights, not a shard")


@check("fsdp-training", needs=["torch>=1.12"], cpu_needs=["torch>=2.3"], distributed=True, timeout=120)
def fsdp_training(run: Run) -> None:
    from torch.distributed.fsdp import FullyShardedDataParallel

    task = _Task(run)
    model = task.network()
    # A unit inside another, as each block of a transformer is.
    model[0] = FullyShardedDataParallel(model[0], device_id=run.device)
    model = FullyShardedDataParallel(model, device_id=run.device)
    task.train(model)
    task.judge(list(model.parameters()), model.state_dict())


# Before torch 2.9, gloo sums the gradients that fully_shard asks it to average.
@check("fully-shard-training", needs=["torch>=2.6"], cpu_needs=["torch>=2.9"], distributed=True, timeout=120)
def fully_shard_training(run: Run) -> None:
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    task = _Task(run)
    model, mesh = task.network(), init_device_mesh(run.device.type, (run.world_size,))
    fully_shard(model[0], mesh=mesh)
    fully_shard(model, mesh=mesh)
    task.train(model)
    sharded = model.state_dict()
    gathered = {name: values.full_tensor() for name, values in sharded.items()}
    task.judge([values.to_local() for values in sharded.values()], gathered)

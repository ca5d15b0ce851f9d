"""Collectives and data-parallel training, over gloo on CPUs and NCCL on GPUs."""

import time
from typing import Any, Callable, Dict, List, Optional

from knowngood_smoke import training
from knowngood_smoke.context import Run, require
from knowngood_smoke.lazy import Tensor, dist, torch
from knowngood_smoke.levels import MULTI_GPU
from knowngood_smoke.references import regression
from knowngood_smoke.registry import check

# Packages add their own ways to gather an evaluation's results here, for `gather-order` to test. Each takes
# this rank's results and the size of the dataset, and returns all results on rank 0 and None elsewhere.
COLLECTORS: Dict[str, Callable[[List[Any], int], Any]] = {}


@check("collectives", distributed=True)
def collectives(run: Run) -> None:
    _reductions(run)
    _exchanges(run)
    _barrier(run)


def _share(rank: int, receiver: int = 0) -> List[int]:
    """What a rank contributes: different for every sender and receiver."""
    return [rank + 1, 100 * receiver - rank, 1 + (rank < 4)]


def _reductions(run: Run) -> None:
    ranks, last = range(run.world_size), run.world_size - 1
    columns = list(zip(*map(_share, ranks)))
    for name, fold in (("SUM", sum), ("MAX", max), ("MIN", min)):
        for dtype in (torch.float32, torch.int64):
            tensor = run.put(_share(run.rank), dtype)
            dist.all_reduce(tensor, getattr(dist.ReduceOp, name))
            run.close(f"all_reduce {name}", tensor, list(map(fold, columns)))

    # Large messages take other buffers and protocols than small ones.
    pattern = (torch.arange(1 << 20, device=run.device) % 251).float()
    tensor = pattern * (run.rank + 1)
    dist.all_reduce(tensor)
    run.close("wrong values in a 4 MiB all_reduce", (tensor != pattern * sum(columns[0])).sum(), 0)

    tensor = run.put(_share(run.rank))
    if not training.is_lone_old_gloo(run):
        dist.reduce(tensor, last)
        if run.rank == last:
            run.close("reduce", tensor, list(map(sum, columns)))

    if run.on_gpu or run.has("torch>=2.9"):
        dist.reduce_scatter(tensor, [run.put(_share(run.rank, receiver)) for receiver in ranks])
        run.close("reduce_scatter", tensor, list(map(sum, zip(*(_share(rank, run.rank) for rank in ranks)))))


def _exchanges(run: Run) -> None:
    def blank() -> Tensor:
        return run.put([-1, -1, -1])

    ranks, last = range(run.world_size), run.world_size - 1
    tensor = run.put(_share(run.rank))
    dist.broadcast(tensor, last)
    run.close("broadcast", tensor, _share(last))

    if not training.is_lone_old_gloo(run):
        parts = [blank() for _ in ranks]
        dist.all_gather(parts, run.put(_share(run.rank)))
        run.close("all_gather", torch.stack(parts), list(map(_share, ranks)))

    if not run.on_gpu or run.has("torch>=1.12"):
        parts, tensor = [blank() for _ in ranks], blank()
        if run.rank == 0:
            dist.gather(run.put(_share(0)), parts, 0)
            run.close("gather", torch.stack(parts), list(map(_share, ranks)))
            dist.scatter(tensor, [run.put(_share(0, receiver)) for receiver in ranks], 0)
        else:
            no_list: Optional[List[Tensor]] = None if run.has("torch>=1.3") else []
            dist.gather(run.put(_share(run.rank)), no_list, 0)
            dist.scatter(tensor, no_list, 0)
        run.close("scatter", tensor, _share(0, run.rank))

    if run.has("torch>=1.8"):
        tensor = torch.stack([blank() for _ in ranks])
        dist.all_to_all_single(tensor, run.put([_share(run.rank, receiver) for receiver in ranks]))
        run.close("all_to_all", tensor, [_share(rank, run.rank) for rank in ranks])

    if not run.on_gpu or run.has("torch>=1.8"):
        if run.rank > 0:
            tensor = blank()
            dist.recv(tensor, run.rank - 1)
            run.close("recv", tensor, _share(run.rank - 1, run.rank))
        if run.rank < last:
            tensor = run.put(_share(run.rank, run.rank + 1))
            dist.send(tensor, run.rank + 1)
            run.synchronize()


def _barrier(run: Run) -> None:
    # The all_reduce starts every rank's clock before the last rank sleeps, however busy the host is.
    start = time.monotonic()
    dist.all_reduce(run.put([0]))
    run.synchronize()
    if run.rank == run.world_size - 1:
        time.sleep(0.1)
    dist.barrier()
    run.synchronize()
    require(time.monotonic() - start > 0.09, "barrier let this rank through before the last one arrived")


@check("ddp-training", distributed=True)
def ddp_training(run: Run) -> None:
    model = training.regressor(run)
    model.branches["trunk"].weight.data += run.rank  # DDP must start every rank from rank 0's weights.
    wrapped = training.parallel(run, model)
    optimizer = training.sgd(wrapped)
    for step in range(6):
        training.take_step(run, wrapped, optimizer, step, run.rank)
    copies = training.gather_objects(run, model.branches["trunk"].weight.tolist())
    training.check_weights(run, model, regression.trained(6, run.world_size, training.MOMENTUM))
    run.equal("weights of every rank", copies, [copies[0]] * run.world_size)


@check("ddp-unused-parameters", distributed=True)
def ddp_unused_parameters(run: Run) -> None:
    def branches(step: int, rank: int) -> List[str]:
        return ["trunk"] if (step, rank) == (5, run.world_size - 1) else ["trunk", "late"]

    model = training.regressor(run, ["trunk", "late", "never"])
    wrapped = training.parallel(run, model, find_unused_parameters=True)
    optimizer = training.sgd(wrapped, momentum=0.0)
    for step in range(8):
        training.take_step(run, wrapped, optimizer, step, run.rank, branches(step, run.rank))
    training.check_weights(run, model, regression.trained(8, run.world_size, 0.0, branches))


@check("gather-order", distributed=True)
def gather_order(run: Run) -> None:
    def in_order(parts: List[List[Any]]) -> List[Any]:
        return [result for row in zip(*parts) for result in row][: len(dataset)]

    dataset: List[Dict[str, Any]] = [
        {"index": index, "mask": [index] * (1 + 37 * index % 101)} for index in range(3 * run.world_size + 1)
    ]
    if run.has("torch>=1.2"):
        sampler = torch.utils.data.distributed.DistributedSampler(dataset, shuffle=False)
    else:  # Its sampler always shuffles, so the indices are dealt out here in the same way.
        sampler = [index % len(dataset) for index in range(run.rank, 4 * run.world_size, run.world_size)]
    mine = [dataset[index] for index in sampler]
    run.equal("results through all_gather", in_order(training.gather_objects(run, mine)), dataset)
    if run.has("torch>=1.8"):
        parts: List[Any] = [None] * run.world_size
        dist.all_gather_object(parts, mine)
        run.equal("results through all_gather_object", in_order(parts), dataset)
    for package, collect in COLLECTORS.items():
        if run.has(package):
            expected = dataset if run.rank == 0 else None
            run.equal(f"results through {package}", collect(mine, len(dataset)), expected)


@check("sync-batchnorm", levels=MULTI_GPU, distributed=True)
def sync_batchnorm(run: Run) -> None:
    # Each rank's data has its own mean, so a layer that does not synchronize cannot pass.
    everyone = torch.stack(
        [run.uniform(4, 3, 5, 5) + rank for rank in range(run.world_size)]
    ).requires_grad_()
    upstream = run.uniform(*everyone.shape)
    mean = everyone.mean((0, 1, 3, 4), keepdim=True)
    variance = ((everyone - mean) ** 2).mean((0, 1, 3, 4), keepdim=True)
    expected = (everyone - mean) / (variance + 1e-5).sqrt()
    expected.backward(upstream)

    layer = torch.nn.SyncBatchNorm(3, eps=1e-5, momentum=0.1).to(run.device)
    wrapped = training.parallel(run, layer)
    mine = run.put(everyone[run.rank]).requires_grad_()
    output = wrapped(mine)
    output.backward(run.put(upstream[run.rank]))
    run.close("SyncBatchNorm", output, expected[run.rank])
    run.close("gradient of SyncBatchNorm", mine.grad, everyone.grad[run.rank])
    run.close("running mean", layer.running_mean, 0.1 * mean.reshape(3))

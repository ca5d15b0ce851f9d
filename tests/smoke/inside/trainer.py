"""A user's training script. Its first argument names a way to train, and it prints each step's loss."""

import itertools
import os
import sys
import time

import torch
import torch.distributed as dist
import torch.multiprocessing

torch.manual_seed(0)
model = torch.nn.Linear(4, 1)
inputs = torch.randn(8, 4)
NAN = float("nan")


def loss_of(network=model):
    return (network(inputs) - 1).pow(2).mean()


def sgd(parameters=None):
    return torch.optim.SGD(parameters or model.parameters(), lr=0.05)


def plain(network=model, steps=None, change=lambda step, loss: loss, optimizer=None):
    optimizer = optimizer or sgd()
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 2)
    for step in itertools.islice(itertools.count(1), steps):
        optimizer.zero_grad()
        loss = change(step, loss_of(network))
        loss.backward()
        optimizer.step()
        scheduler.step()
        print("loss", loss.item())


def accumulates():
    optimizer = sgd()
    while True:
        optimizer.zero_grad()
        parts = [loss_of() / 3 for _ in range(3)]
        parts[0].backward()
        torch.autograd.backward(parts[1:])
        optimizer.step()
        print("loss", sum(parts).item())


def two_optimizers():
    other = torch.nn.Linear(4, 1)
    pairs = [(model, sgd()), (other, torch.optim.Adam(other.parameters()))]
    while True:
        total = 0
        for network, optimizer in pairs:
            optimizer.zero_grad()
            loss = loss_of(network)
            loss.backward()
            optimizer.step()
            total += loss.item()
        print("loss", total)


def closure():
    optimizer = torch.optim.LBFGS(model.parameters(), lr=0.1, max_iter=3)

    def evaluate():
        optimizer.zero_grad()
        loss = loss_of()
        loss.backward()
        return loss

    while True:
        print("loss", optimizer.step(evaluate).item())


def wrapped():
    class Inner(torch.optim.SGD):
        def step(self):
            super().step()

    class Outer(torch.optim.Optimizer):
        def __init__(self, inner):
            super().__init__(inner.param_groups, inner.defaults)
            self.inner = inner

        def step(self):
            self.inner.step()

    from torch.utils.checkpoint import checkpoint

    inputs.requires_grad_()
    reentrant = {"use_reentrant": True} if torch.__version__.startswith("2") else {}
    optimizer = Outer(Inner(model.parameters(), lr=0.05))
    plain(lambda x: checkpoint(lambda x: model(x).mean(), x, **reentrant), optimizer=optimizer)


def scaled(factor=1.0, prepare=lambda step: step, **options):
    """Needs torch 2.3, whose scaler works on a CPU. The first scales overflow."""
    optimizer = torch.optim.Adam(model.parameters(), **options)
    scaler = torch.amp.GradScaler("cpu", init_scale=2.0**127)

    @prepare
    def step():
        optimizer.zero_grad()
        loss = loss_of() * 8 * factor
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        return loss

    while True:
        scale, loss = scaler.get_scale(), step()
        scaler.update()
        if scaler.get_scale() == scale:
            print("loss", loss.item())


def scaled_compiled():
    scaled(prepare=torch.compile(backend="eager"), fused=True)


def scaled_nan():
    scaled(NAN)


def stubborn():
    """Has workers, keeps a log open, and goes on after any exception."""
    batches = iter(torch.utils.data.DataLoader(range(10**6), num_workers=2))
    log = open(os.environ["KNOWNGOOD_OUT"] + "/log", "w")  # noqa: SIM115
    while True:
        try:
            plain(change=lambda step, loss: loss + 0 * log.write(str(next(batches).item())))
        except BaseException:
            log.write(" caught")


def short():
    plain(steps=2)


def idle():
    loss_of().backward()


def nan_loss(steps=6):
    plain(steps=steps, change=lambda step, loss: loss * NAN if step == 3 else loss)


def nan_weight():
    plain(change=lambda step, loss: loss + (model.bias * 0).sqrt().sum() if step == 3 else loss)


def crashes():
    plain(steps=2)
    raise ValueError("a bad batch")


def hides_crash():
    try:
        crashes()
    except Exception as error:
        print(error)


def ddp(rank=None, spoiled=None):
    place = {} if rank is None else {"rank": rank, "world_size": 2}
    dist.init_process_group("gloo", **place)
    rank = dist.get_rank()

    def change(step, loss):
        time.sleep(0.05 * rank)
        return loss * NAN if (step, rank) == (3, spoiled) else loss

    plain(torch.nn.parallel.DistributedDataParallel(model), change=change)


def ddp_nan():
    ddp(spoiled=1)


def spawns():
    torch.multiprocessing.spawn(ddp, nprocs=2)


if __name__ == "__main__":
    globals()[sys.argv[1]]()

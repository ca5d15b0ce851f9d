"""DeepSpeed's engine trains under ZeRO, and its fused Adam is compiled and takes steps."""

import os
from typing import Any

from knowngood_smoke import training
from knowngood_smoke.context import Run
from knowngood_smoke.lazy import torch
from knowngood_smoke.levels import GPU
from knowngood_smoke.references import regression
from knowngood_smoke.registry import check

_STEPS = 3


@check("deepspeed-fused-adam", needs=["deepspeed"], levels=GPU, timeout=900)
def fused_adam(run: Run) -> None:
    """It is the default optimiser on a GPU, and needs nvcc and the toolkit's headers at its first use."""
    _import(run)
    from deepspeed.ops.adam import FusedAdam

    expected, mean, square = run.uniform(1000), 0, 0
    parameter = torch.nn.Parameter(run.put(expected))
    optimizer = FusedAdam([parameter], lr=0.1, betas=(0.9, 0.99), eps=1e-3, weight_decay=0.2)
    for step in range(1, _STEPS + 1):
        gradient = run.uniform(1000)
        parameter.grad = run.put(gradient)
        optimizer.step()
        mean, square = 0.9 * mean + 0.1 * gradient, 0.99 * square + 0.01 * gradient**2
        update = mean / (1 - 0.9**step) / ((square / (1 - 0.99**step)) ** 0.5 + 1e-3)
        expected = expected - 0.1 * (update + 0.2 * expected)
    run.close("weights after FusedAdam", parameter, expected)


@check(
    "deepspeed-zero",
    needs=["deepspeed>=0.8"],
    cpu_needs=["deepspeed>=0.17", "torch>=2.3"],
    distributed=True,
    timeout=300,
)
def zero(run: Run) -> None:
    """Stage 3 needs collectives that the gloo of an older torch lacks."""
    deepspeed = _import(run)
    expected = regression.trained(_STEPS, run.world_size, training.MOMENTUM)["trunk"]
    for stage in (2, 3):
        model = training.regressor(run)
        config = {
            "train_micro_batch_size_per_gpu": 4,
            "gradient_clipping": 0.0,
            "zero_allow_untested_optimizer": True,
            # By default each bucket takes 2 GB.
            "zero_optimization": {"stage": stage, "reduce_bucket_size": 1024, "allgather_bucket_size": 1024},
        }
        engine = deepspeed.initialize(model=model, optimizer=training.sgd(model), config=config)[0]
        for step in range(_STEPS):
            inputs, targets = regression.batch(step, run.rank)
            engine.backward(engine(run.put(inputs), run.put(targets)))
            engine.step()
        weight = model.branches["trunk"].weight
        with deepspeed.zero.GatheredParameters([weight], enabled=stage == 3):
            run.close(f"weights trained under ZeRO stage {stage}", weight, [expected])


def _import(run: Run) -> Any:
    """DeepSpeed chooses its device when it is first imported, by a guess unless it is told."""
    os.environ["DS_ACCELERATOR"] = "cuda" if run.on_gpu else "cpu"
    # The home may be read-only, or hold what another environment compiled. A node's ranks share this.
    os.environ.setdefault("TORCH_EXTENSIONS_DIR", str(run.folder.parents[1] / "extensions"))
    import deepspeed

    if not run.on_gpu:  # Or it compiles an all_reduce through shared memory, in place of gloo's.
        deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
    return deepspeed

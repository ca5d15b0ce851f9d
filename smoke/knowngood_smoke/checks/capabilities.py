"""Features that only some projects need. They fail a cell only where the matrix requires them.

They declare no ``needs``, so that requiring one rules out a torch that lacks it.
"""

import re

from knowngood_smoke.context import Run, Skip, require
from knowngood_smoke.lazy import Tensor, functional, torch
from knowngood_smoke.levels import SINGLE
from knowngood_smoke.references import dense
from knowngood_smoke.registry import check


@check("empty-batch", core=False)
def empty_batch(run: Run) -> None:
    empty, weight = torch.zeros(0, 1, 28, 28, device=run.device), run.put(run.uniform(1, 1, 2, 2))
    run.close("conv2d", functional.conv2d(empty, weight), torch.zeros(0, 1, 27, 27))
    run.close("max_pool2d", functional.max_pool2d(empty, 2), torch.zeros(0, 1, 14, 14))
    run.close("conv_transpose2d", functional.conv_transpose2d(empty, weight), torch.zeros(0, 1, 29, 29))
    run.close("interpolate", functional.interpolate(empty, scale_factor=2), torch.zeros(0, 1, 56, 56))


@check("index-reduce-int64", core=False)
def index_reduce_int64(run: Run) -> None:
    if not hasattr(torch.Tensor, "index_reduce_"):
        raise Skip("index_reduce came with torch 1.12")
    index, source = run.put([0, 2, 0, 2], torch.int64), run.put([2, -3, 6, -5], torch.int64)
    for reduction, expected in (("mean", [4, 9, -4]), ("amax", [6, 9, -3]), ("prod", [12, 9, 15])):
        target = run.put([9, 9, 9], torch.int64)
        run.close(reduction, target.index_reduce_(0, index, source, reduction, include_self=False), expected)


@check("bf16", core=False)
def bf16(run: Run) -> None:
    if not hasattr(torch, "bfloat16"):
        raise Skip("bfloat16 came with torch 1.2")
    if run.on_gpu and torch.cuda.get_device_capability(run.device) < (8, 0):
        raise Skip("bfloat16 needs a GPU of compute capability 8.0 or later")
    inputs = run.uniform(16, 32), run.uniform(32, 24)
    product = run.compare("bf16 matmul", torch.matmul, dense.matmul, *inputs, dtype=torch.bfloat16)
    run.equal("dtype of the product", product.dtype, torch.bfloat16)


def _gate(x: Tensor, y: Tensor) -> Tensor:
    return (x * y + x).sigmoid() * y - x


@check("torchscript-fusion", core=False)
def torchscript_fusion(run: Run) -> None:
    gate = torch.jit.CompilationUnit("def gate(x, y):\n    return (x * y + x).sigmoid() * y - x\n").gate
    x, y = run.uniform(16, 32), run.uniform(16, 32)
    for call in range(4):  # The first calls only profile; the fused kernel is compiled after them.
        run.close(f"call {call}", gate(run.put(x), run.put(y)), _gate(x, y))
    if not re.search("FusionGroup|TensorExprGroup", str(torch.jit.last_executed_optimized_graph())):
        raise Skip(f"this torch does not fuse on {run.device.type}")


@check("torch-compile", core=False, levels=SINGLE, timeout=300)
def torch_compile(run: Run) -> None:
    if not hasattr(torch, "compile"):
        raise Skip("torch.compile came with torch 2.0")
    from torch._inductor import config, metrics

    # On a CPU, probing for vector instructions and precompiling headers take far longer than the kernel.
    for options, name in ((config.cpp, "vec_isa_ok"), (config, "cpp_cache_precompile_headers")):
        if hasattr(options, name):
            setattr(options, name, False)
    x, y = run.uniform(16, 32), run.uniform(16, 32)
    run.close("compiled function", torch.compile(_gate, fullgraph=True)(run.put(x), run.put(y)), _gate(x, y))
    require(metrics.generated_kernel_count > 0, "torch.compile ran the function without compiling it")

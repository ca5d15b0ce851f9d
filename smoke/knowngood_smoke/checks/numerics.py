"""torch's own kernels: BLAS, convolutions, LAPACK and random numbers, or their CUDA counterparts."""

from typing import Any

from knowngood_smoke.context import TOLERANCES, Run, require
from knowngood_smoke.lazy import Tensor, functional, torch
from knowngood_smoke.references import dense
from knowngood_smoke.registry import check


@check("matmul")
def matmul(run: Run) -> None:
    a, b = run.put([[1, 2], [3, 4]]).requires_grad_(), run.put([[5, 6], [7, 8]])
    product = torch.mm(a, b)
    run.close("mm", product, [[19, 22], [43, 50]])
    product.sum().backward()
    run.close("gradient of mm", a.grad, [[11, 15], [11, 15]])
    for dtype in (torch.float32, torch.float64):
        run.compare(
            "matmul", torch.matmul, dense.matmul, run.uniform(64, 96), run.uniform(96, 48), dtype=dtype
        )
    run.compare("a @ b", lambda a, b: a @ b, dense.matmul, run.uniform(9, 17), run.uniform(17, 5))
    run.compare("bmm", torch.bmm, dense.matmul, run.uniform(4, 24, 32), run.uniform(4, 32, 16))


@check("convolution")
def convolution(run: Run) -> None:
    if run.on_gpu:
        require(torch.backends.cudnn.is_acceptable(run.put([0])), "torch cannot use cuDNN")
    images, weight = run.uniform(2, 8, 14, 14), run.uniform(16, 8, 3, 3)
    # cuDNN may choose a Winograd or FFT algorithm, which rounds more than a direct sum does.
    run.compare("conv2d", functional.conv2d, dense.conv2d, images, weight, tolerance=5e-4)
    run.compare(
        "strided conv2d",
        lambda x, w: functional.conv2d(x, w, stride=2),
        lambda x, w: dense.conv2d(x, w)[:, :, ::2, ::2],
        images,
        weight,
        tolerance=5e-4,
    )


@check("linear-algebra")
def linear_algebra(run: Run) -> None:
    def routine(name: str, old_name: str) -> Any:
        return getattr(torch.linalg, name) if run.has("torch>=1.9") else getattr(torch, old_name)

    # A reflection is orthogonal, so the matrix built from it has a known spectrum and inverse.
    spectrum = torch.tensor([4.0, 3.0, 2.5, 2.0, 1.0, 0.5], dtype=torch.float64)
    normal = run.uniform(6, 1)
    reflection = torch.eye(6).double() - 2 * normal * normal.t() / (normal * normal).sum()
    exact = dense.matmul(reflection * spectrum, reflection)
    inverse = dense.matmul(reflection / spectrum, reflection)
    matrix = run.put(exact)

    run.close("inverse", routine("inv", "inverse")(matrix), inverse)
    batch = torch.stack([matrix, 2 * matrix, 4 * matrix])
    run.close(
        "batched inverse", routine("inv", "inverse")(batch), torch.stack([inverse, inverse / 2, inverse / 4])
    )
    run.close("determinant", routine("det", "det")(matrix), 30.0)
    run.close("singular values", routine("svd", "svd")(matrix)[1], spectrum)
    factor = routine("cholesky", "cholesky")(matrix).tril()
    run.close("Cholesky factor times its transpose", dense.matmul(factor, factor.t()), exact)


@check("fp16-autocast", needs=["torch>=1.6"], cpu_needs=["torch>=2.3"])
def fp16_autocast(run: Run) -> None:
    def network(images: Tensor, kernel: Tensor, weight: Tensor) -> Tensor:
        new = run.has("torch>=1.10")
        with torch.autocast(run.device.type, dtype=torch.float16) if new else torch.cuda.amp.autocast():
            return torch.matmul(functional.conv2d(images, kernel).flatten(1), weight)

    def reference(images: Tensor, kernel: Tensor, weight: Tensor) -> Tensor:
        return dense.matmul(dense.conv2d(images, kernel).flatten(1), weight)

    inputs = run.uniform(8, 8, 6, 6), run.uniform(8, 8, 3, 3), run.uniform(128, 16)
    output = run.compare("fp16 autocast", network, reference, *inputs, tolerance=TOLERANCES["torch.float16"])
    run.equal("dtype under autocast", output.dtype, torch.float16)


@check("randperm-large")
def randperm_large(run: Run) -> None:
    # CUDA builds of torch 1.8 change algorithm at 30,000, to one that clashes with these two operators.
    def permute(when: str) -> None:
        for n in (29_999, 30_000, 70_001):
            permutation = torch.randperm(n, device=run.device)
            run.synchronize()
            run.equal("device of randperm", permutation.device, run.device)
            values = permutation.tolist()
            require(sorted(values) == list(range(n)), f"randperm({n}) {when} is not a permutation")
            rises = sum(a < b for a, b in zip(values, values[1:]))
            require(0.45 < rises / n < 0.55, f"randperm({n}) {when} is not shuffled")

    permute("on its own")
    numbers = torch.arange(40_000, device=run.device)
    mask = numbers % 3 == 0
    run.close("nonzero", torch.nonzero(mask).squeeze(1), list(range(0, 40_000, 3)))
    permute("after nonzero")
    run.close("masked_select", torch.masked_select(numbers, mask), list(range(0, 40_000, 3)))
    permute("after masked_select")

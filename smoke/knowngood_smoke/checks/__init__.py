"""The checks. They run in the order of these imports, from the foundations up."""

# ruff: noqa: F401, I001
from knowngood_smoke.checks import (
    environment,
    numerics,
    data,
    ops_linear,
    ops_attention,
    ops_norms,
    ops_activations,
    ops_losses,
    ops_indexing,
    ops_sorting,
    ops_resampling,
    ops_rnn,
    ops_fft,
    ops_optimizers,
    vision,
    mmcv_ops,
    mmcv_tools,
    distributed,
    fsdp,
    mmcv_runner,
    detection,
    segmentation,
    capabilities,
)

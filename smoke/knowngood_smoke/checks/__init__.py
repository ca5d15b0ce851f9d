"""The checks of torch and torchvision. They register in the order of these imports, the most basic first."""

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
    distributed,
    fsdp,
    capabilities,
)
from knowngood_smoke.packages import import_checks

import_checks()

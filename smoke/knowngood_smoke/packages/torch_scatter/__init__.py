from knowngood_smoke.packages import PACKAGES, Package

PACKAGES["torch-scatter"] = Package(
    "torch_scatter", binaries=("_*.so",), has_ops=lambda folder: True, is_probed=True
)

from knowngood_smoke.packages import PACKAGES, Package

PACKAGES["detectron2"] = Package(
    "detectron2", binaries=("_C*.so",), has_ops=lambda folder: True, is_probed=True
)

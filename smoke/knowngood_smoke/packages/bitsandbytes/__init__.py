from knowngood_smoke.packages import PACKAGES, Package

# It ships a library for each CUDA and loads one, so no pattern names its binaries.
PACKAGES["bitsandbytes"] = Package("bitsandbytes", is_probed=True)

from knowngood_smoke.packages import PACKAGES, Package

# Its binaries do not tell which GPUs it runs on, since it also calls torch's kernels.
PACKAGES["xformers"] = Package("xformers", is_probed=True)

from knowngood_smoke.packages import PACKAGES, Package

PACKAGES["transformers"] = Package("transformers", is_probed=True)

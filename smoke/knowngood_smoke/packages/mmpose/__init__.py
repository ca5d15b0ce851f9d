from knowngood_smoke.packages import PACKAGES, Package

PACKAGES["mmpose"] = Package("mmpose", is_probed=True)

from knowngood_smoke.packages import PACKAGES, Package

PACKAGES["mmyolo"] = Package("mmyolo", is_probed=True)

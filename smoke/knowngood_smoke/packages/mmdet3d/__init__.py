from knowngood_smoke.packages import PACKAGES, Package

PACKAGES["mmdet3d"] = Package("mmdet3d", is_probed=True)

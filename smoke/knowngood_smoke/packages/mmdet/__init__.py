from knowngood_smoke.packages import PACKAGES, Package

PACKAGES["mmdet"] = Package("mmdet")

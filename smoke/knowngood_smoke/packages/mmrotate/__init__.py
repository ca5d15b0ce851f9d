from knowngood_smoke.packages import PACKAGES, Package

PACKAGES["mmrotate"] = Package("mmrotate")

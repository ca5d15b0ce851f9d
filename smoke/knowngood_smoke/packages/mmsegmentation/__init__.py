from knowngood_smoke.packages import PACKAGES, Package

PACKAGES["mmsegmentation"] = Package("mmseg")

from knowngood_smoke.packages import PACKAGES, Package

# A fork of mmcv 2. Its binary is read as mmcv's, since it has the same path.
PACKAGES["onedl-mmcv"] = Package("mmcv", is_probed=True)

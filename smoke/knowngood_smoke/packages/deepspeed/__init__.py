from knowngood_smoke.packages import PACKAGES, Package

PACKAGES["deepspeed"] = Package("deepspeed", is_probed=True)

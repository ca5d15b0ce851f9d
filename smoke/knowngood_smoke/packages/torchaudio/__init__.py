from knowngood_smoke.packages import PACKAGES, Package

PACKAGES["torchaudio"] = Package("torchaudio", is_probed=True)

from knowngood_smoke.packages import PACKAGES, Package

# Its compiled module lies beside its folder.
PACKAGES["mamba-ssm"] = Package("mamba_ssm", binaries=("../selective_scan_cuda*.so",), is_probed=True)

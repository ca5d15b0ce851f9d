from knowngood_smoke.packages import PACKAGES, Package

# Its compiled module lies beside its folder.
PACKAGES["causal-conv1d"] = Package("causal_conv1d", binaries=("../causal_conv1d_cuda*.so",), is_probed=True)

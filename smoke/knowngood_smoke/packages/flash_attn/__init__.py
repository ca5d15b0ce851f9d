from knowngood_smoke.packages import PACKAGES, Package

# Its compiled module lies beside its folder.
PACKAGES["flash-attn"] = Package(
    "flash_attn", binaries=("../flash_attn_cuda*.so", "../flash_attn_2_cuda*.so"), is_probed=True
)

"""The levels at which a check can run."""

ALL = ("cpu", "multi-cpu", "multi-node-cpu", "gpu", "multi-gpu", "multi-node-gpu")
SINGLE = ("cpu", "gpu")
MULTI = ("multi-cpu", "multi-node-cpu", "multi-gpu", "multi-node-gpu")
GPU = ("gpu", "multi-gpu", "multi-node-gpu")
MULTI_GPU = ("multi-gpu", "multi-node-gpu")
# For slow checks, which are worth repeating on each GPU but not on a second CPU rank.
EACH_DEVICE = ("cpu", *GPU)

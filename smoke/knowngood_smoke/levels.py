"""The levels at which a check can run."""

ALL = ("cpu", "multi-cpu", "multi-node-cpu", "gpu", "multi-gpu", "multi-node-gpu")
SINGLE = ("cpu", "gpu")
MULTI = ("multi-cpu", "multi-node-cpu", "multi-gpu", "multi-node-gpu")
GPU = ("gpu", "multi-gpu", "multi-node-gpu")
MULTI_GPU = ("multi-gpu", "multi-node-gpu")
# For slow checks: every GPU is a device of its own, but a second CPU rank shows nothing new.
EACH_DEVICE = ("cpu", *GPU)

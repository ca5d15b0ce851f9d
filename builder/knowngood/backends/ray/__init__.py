"""A run on a Ray cluster. The driver locks, renders, judges and keeps records; nodes build and test."""

import os

# Ray reads these on import. With the second on, a call after a disconnect would start a cluster of its own.
os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
os.environ["RAY_ENABLE_AUTO_CONNECT"] = "0"

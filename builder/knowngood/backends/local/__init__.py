"""Running the suite as processes of this machine, for every backend that has no daemon."""

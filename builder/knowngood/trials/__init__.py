"""The host's side of the smoke tests: what this machine can run, running it, and what came back."""

"""The edge that talks to the Docker engine."""

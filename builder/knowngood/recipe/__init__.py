"""From a cell to its lock, its build steps and its Dockerfile."""

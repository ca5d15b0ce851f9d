"""Scripts that run on a cell's own Python, with only the standard library."""

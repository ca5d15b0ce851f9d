"""From a pasted environment report to a matrix."""

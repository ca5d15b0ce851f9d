"""``knowngood import``: makes a matrix from a repository or from a bug report."""

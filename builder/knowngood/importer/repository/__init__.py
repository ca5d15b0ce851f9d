"""``knowngood import DIR``: a matrix for a repository, from its files. None of its code is run."""

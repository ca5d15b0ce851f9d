"""From the text of a matrix file to its cells."""

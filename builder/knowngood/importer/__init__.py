"""``knowngood import``: makes a matrix from a repository or from a bug report.

Readers yield claims (``claims.py``), ``choose.py`` turns them into versions, and ``write.py`` writes them.
The readers that only one kind of input needs are in ``repository/`` and ``reports/``.
"""

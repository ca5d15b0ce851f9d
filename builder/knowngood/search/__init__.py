"""``bisect``, ``find`` and ``fix``. Stored results are their only memory, so a repeated search resumes."""

"""What the operator sweep's tables, ``checks/ops_*.py``, are written with and run by."""

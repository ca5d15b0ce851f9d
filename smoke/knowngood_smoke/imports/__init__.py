"""The work of the ``imports`` check: find the modules of a package, try them, and judge the failures."""

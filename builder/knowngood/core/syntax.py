"""Other people's Python code, which is parsed and never run."""

import ast
import warnings


def parse_python(source: str) -> ast.Module:
    """As ``ast.parse``, without its warnings: old files are full of invalid escapes."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return ast.parse(source)

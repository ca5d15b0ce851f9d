"""Reads a matrix file into a ``Spec``."""

from knowngood.matrix.parse.document import read_text
from knowngood.matrix.parse.indexes import indexes_from_env
from knowngood.matrix.parse.parse import parse_spec

__all__ = ["indexes_from_env", "parse_spec", "read_text"]

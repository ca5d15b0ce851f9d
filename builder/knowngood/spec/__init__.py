"""Reads a matrix file into a ``Spec``."""

from knowngood.spec.document import read_text
from knowngood.spec.indexes import indexes_from_env
from knowngood.spec.parse import parse_spec

__all__ = ["indexes_from_env", "parse_spec", "read_text"]

"""Turning a cell into a lock."""

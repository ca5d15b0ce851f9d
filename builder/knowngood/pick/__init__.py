"""Choosing one verified image from a table."""

"""Turning a recipe into an image, step by step, on any engine."""

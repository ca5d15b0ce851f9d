"""Turning a recipe into an image with BuildKit."""

"""The smoke suite that runs inside an image."""

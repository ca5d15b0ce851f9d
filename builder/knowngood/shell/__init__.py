"""Working in a proven environment: `shell`, and a devcontainer. ``inside/`` runs there, on Python 3.6."""

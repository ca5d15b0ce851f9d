"""Images and containers under Podman, with or without root. It uses the command, and no service."""

"""The verified images in a registry, and the static site that lists them."""

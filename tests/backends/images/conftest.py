from registry import registry, start_registry, tiny_image

__all__ = ["registry", "start_registry", "tiny_image"]

"""What data cannot say about mmcv."""

"""knowngood builds torch, CUDA and mmcv images and keeps the proof that they work.

The public interface is the command line, the matrix file and the JSON formats. Every module is private.
"""

"""Reads a CUDA or HIP kernel, whose code is that of one thread, by running a few of its blocks."""

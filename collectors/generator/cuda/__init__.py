"""Writes random CUDA kernels in the style of HPC tuning suites, each with its problem file.

`kernels.generate` is the entry point. A kernel computes a matrix. Each thread has a tile of its points, and
adds up one term at each of some steps. `reads` has the ways in which a term gets its data.
"""

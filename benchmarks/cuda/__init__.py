"""Benchmarks of CUDA and HIP kernels."""

"""What the search needs to know of CUDA and HIP kernels."""

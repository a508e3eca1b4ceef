"""What the search needs to know of Triton kernels."""

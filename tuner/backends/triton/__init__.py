"""What the search and the exports need to know of Triton kernels."""

"""What the search and the exports need to know of host functions, which launch kernels from Python."""

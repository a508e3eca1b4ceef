"""The backend of host functions, which are tuned whole, with the kernels that they launch."""

"""The backend of Triton kernels, Gluon and Inductor's generated kernels among them."""

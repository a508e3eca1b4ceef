"""Shows us the launches of a torch extension in CUDA, as `load_inline` or `load` would build it.

An extension has host code, which allocates tensors and works out grids, and device code, which is its
kernels. The host code is compiled with the C++ compiler alone, and each kernel in it is replaced by a stub
that reports its launch to Python. The device code goes to NVRTC, like any other CUDA source of ours. So
neither a GPU nor nvcc is needed. Start reading at `loading.py`.

| step | modules |
|---|---|
| split the source | `cpp_text`, `host_source`, `device_source` |
| compile the host code | `host_build`, and the header `host_runtime.h` |
| stand in for CUDA's runtime | `runtime`, `pointers` |
"""

"""Doubles a vector twice with a CUDA kernel, through CuPy. Usage: LENGTH [TEXT TO PUT BEFORE THE KERNEL]."""

import sys

import cupy
import numpy as np

SOURCE = """
extern "C" __global__ void doubled(float* y, const float* x, int n) {
    int at = blockIdx.x * blockDim.x + threadIdx.x;
    if (at < n) y[at] = 2 * x[at];
}
"""

n = int(sys.argv[1])
kernel = cupy.RawKernel("".join(sys.argv[2:]) + SOURCE, "doubled")
x = cupy.random.rand(n, dtype=cupy.float32)
for _ in range(2):
    y = cupy.zeros_like(x)
    kernel(((n + 31) // 32,), (32,), (y, x, cupy.int32(n)))
    cupy.testing.assert_allclose(y, 2 * x)
    print("right" if np.array_equal(cupy.asnumpy(y), 2 * cupy.asnumpy(x)) else "wrong")

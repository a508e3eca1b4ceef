"""A tiled product in CuPy, as it would be written with no tuner in mind."""

import cupy

SOURCE = r"""
#define TILE 8
extern "C" __global__ void product(float* c, const float* a, const float* b, int n) {
    __shared__ float left[TILE][TILE], right[TILE][TILE];
    const int x = threadIdx.x, y = threadIdx.y, row = blockIdx.y * TILE + y, column = blockIdx.x * TILE + x;
    float sum = 0;
    for (int start = 0; start < n; start += TILE) {
        left[y][x] = a[row * n + start + x];
        right[y][x] = b[(start + y) * n + column];
        __syncthreads();
        for (int step = 0; step < TILE; step++) sum += left[y][step] * right[step][x];
        __syncthreads();
    }
    c[row * n + column] = sum;
}
"""

n = 1024
a, b = (cupy.random.rand(n, n, dtype=cupy.float32) for _ in range(2))
c = cupy.empty_like(a)
cupy.RawKernel(SOURCE, "product")((n // 8, n // 8), (8, 8), (c, a, b, cupy.int32(n)))
cupy.testing.assert_allclose(c, a @ b, rtol=1e-4)

"""A script for Kernel Tuner: a blur along rows, with its weights in constant memory."""

import numpy as np
from kernel_tuner import tune_kernel

SOURCE = """
__constant__ float weights[9];
__global__ void blur(float* y, const float* __restrict__ x, int width) {
    const int column = blockIdx.x * block_size_x + threadIdx.x;
    for (int step = 0; step < rows && column < width; step++) {
        const int row = (blockIdx.y * rows + step) * block_size_y + threadIdx.y;
        float sum = 0;
        for (int tap = 0; tap < 9; tap++) sum += weights[tap] * x[row * (width + 8) + column + tap];
        y[row * width + column] = sum;
    }
}
"""

side = 4096
x = np.random.rand(side, side + 8).astype(np.float32)
y = np.zeros((side, side), np.float32)
results, _ = tune_kernel(
    "blur",
    SOURCE,
    (side, side),
    [y, x, np.int32(side)],
    {"block_size_x": [16, 32, 64, 128, 256], "block_size_y": [1, 2, 4, 8, 16], "rows": [1, 2, 4, 8]},
    grid_div_y=["block_size_y", "rows"],
    restrictions=["32 <= block_size_x * block_size_y <= 1024"],
    cmem_args={"weights": np.full(9, 1 / 9, np.float32)},
)
print(min(results, key=lambda result: result["time"]))

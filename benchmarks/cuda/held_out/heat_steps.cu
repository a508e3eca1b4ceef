// Four steps of heat flow in one launch. A block keeps its tile and a halo in shared memory. Outside is zero.
#define STEPS 4
#define WIDTH (THREADS_X * TILE_X + 2 * STEPS)
#define HEIGHT (THREADS_Y * TILE_Y + 2 * STEPS)
#define EACH_CELL(margin) \
    for (int down = margin + threadIdx.y; down < HEIGHT - margin; down += THREADS_Y) \
        for (int across = margin + threadIdx.x; across < WIDTH - margin; across += THREADS_X)

__global__ void heat_steps(float* y, const float* __restrict__ x, int side) {
    __shared__ float cells[2][HEIGHT][WIDTH + PADDING];
    const int top = blockIdx.y * THREADS_Y * TILE_Y - STEPS, left = blockIdx.x * THREADS_X * TILE_X - STEPS;
    EACH_CELL(0) {
        const int row = top + down, column = left + across;
        cells[0][down][across] = row >= 0 && row < side && column >= 0 && column < side ? x[row * side + column] : 0;
    }
#pragma unroll
    for (int step = 1; step <= STEPS; step++) {
        __syncthreads();
        const auto old = cells[(step - 1) % 2];
        EACH_CELL(step) {
            const float around = old[down - 1][across] + old[down + 1][across] + old[down][across - 1] + old[down][across + 1];
            cells[step % 2][down][across] = 0.6f * old[down][across] + 0.1f * around;
        }
    }
    __syncthreads();
    EACH_CELL(STEPS) y[(top + down) * side + left + across] = cells[STEPS % 2][down][across];
}

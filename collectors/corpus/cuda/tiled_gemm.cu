// c = a * b. A block stages tiles of both in shared memory, and a thread sums ROWS x COLUMNS results.
// The sizes are multiples of the tiles.
__global__ void tiled_gemm(float* c, const float* __restrict__ a, const float* __restrict__ b, int n, int k) {
    constexpr int HEIGHT = THREADS_Y * ROWS, WIDTH = THREADS_X * COLUMNS, THREADS = THREADS_X * THREADS_Y;
    __shared__ float left[HEIGHT][DEPTH], right[DEPTH][WIDTH];
    const int x = threadIdx.x, y = threadIdx.y, top = blockIdx.y * HEIGHT, first = blockIdx.x * WIDTH;
    float sums[ROWS][COLUMNS] = {};
    for (int start = 0; start < k; start += DEPTH) {
        for (int at = y * THREADS_X + x; at < HEIGHT * DEPTH; at += THREADS)
            left[at / DEPTH][at % DEPTH] = a[(top + at / DEPTH) * k + start + at % DEPTH];
        for (int at = y * THREADS_X + x; at < DEPTH * WIDTH; at += THREADS)
            right[at / WIDTH][at % WIDTH] = b[(start + at / WIDTH) * n + first + at % WIDTH];
        __syncthreads();
#pragma unroll
        for (int step = 0; step < DEPTH; step++)
            for (int i = 0; i < ROWS; i++)
                for (int j = 0; j < COLUMNS; j++)
                    sums[i][j] += left[y + i * THREADS_Y][step] * right[step][x + j * THREADS_X];
        __syncthreads();
    }
    for (int i = 0; i < ROWS; i++)
        for (int j = 0; j < COLUMNS; j++)
            c[(top + y + i * THREADS_Y) * n + first + x + j * THREADS_X] = sums[i][j];
}

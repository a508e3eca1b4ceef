// The lower triangle of x times its transpose, in squares of 64. The blocks above the diagonal return at once.
#define SIDE 64
#define ROWS (SIDE / THREADS_Y)
#define COLUMNS (SIDE / THREADS_X)

__global__ void gram_triangle(float* y, const float* __restrict__ x, int n, int k) {
    if (blockIdx.x > blockIdx.y) return;
    __shared__ float left[SIDE][DEPTH + PADDING], right[SIDE][DEPTH + PADDING];
    const int top = blockIdx.y * SIDE, first = blockIdx.x * SIDE;
    float sums[ROWS][COLUMNS] = {};
    for (int start = 0; start < k; start += DEPTH) {
        for (int at = threadIdx.y * THREADS_X + threadIdx.x; at < SIDE * DEPTH; at += THREADS_X * THREADS_Y) {
            left[at / DEPTH][at % DEPTH] = x[(top + at / DEPTH) * k + start + at % DEPTH];
            right[at / DEPTH][at % DEPTH] = x[(first + at / DEPTH) * k + start + at % DEPTH];
        }
        __syncthreads();
#pragma unroll
        for (int step = 0; step < DEPTH; step++)
#pragma unroll
            for (int i = 0; i < ROWS; i++)
#pragma unroll
                for (int j = 0; j < COLUMNS; j++)
                    sums[i][j] += left[threadIdx.y + i * THREADS_Y][step] * right[threadIdx.x + j * THREADS_X][step];
        __syncthreads();
    }
#pragma unroll
    for (int i = 0; i < ROWS; i++)
#pragma unroll
        for (int j = 0; j < COLUMNS; j++)
            y[(top + threadIdx.y + i * THREADS_Y) * n + first + threadIdx.x + j * THREADS_X] = sums[i][j];
}

// Filters each row with 33 weights from constant memory. A thread computes TILE pixels, a block apart.
#define TAPS 33
#define SPAN (THREADS_X * TILE)
__constant__ float weights[TAPS];

__global__ void separable_filter(float* y, const float* __restrict__ x, int width) {
    const int row = blockIdx.y * THREADS_Y + threadIdx.y, first = blockIdx.x * SPAN;
    const float* line = x + row * (width + TAPS) + first;
#if STAGED
    __shared__ float staged[THREADS_Y][SPAN + TAPS - 1 + PADDING];
    for (int at = threadIdx.x; at < SPAN + TAPS - 1; at += THREADS_X) staged[threadIdx.y][at] = line[at];
    __syncthreads();
    line = staged[threadIdx.y];
#endif
#pragma unroll
    for (int part = 0; part < TILE; part++) {
        const int at = threadIdx.x + part * THREADS_X;
        float sum = 0;
#pragma unroll
        for (int tap = 0; tap < TAPS; tap++) sum += line[at + tap] * weights[tap];
        y[row * width + first + at] = sum;
    }
}

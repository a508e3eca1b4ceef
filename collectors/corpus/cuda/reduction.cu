// Adds the sum of x to total. A grid of BLOCKS loops over it, and each block ends with shuffles or a tree.
struct alignas(4 * VECTOR) Vector { float parts[VECTOR]; };

__global__ void reduction(float* total, const Vector* x, int n) {
    __shared__ float sums[THREADS];
    float sum = 0;
    for (int at = blockIdx.x * THREADS + threadIdx.x; at < n / VECTOR; at += BLOCKS * THREADS) {
        const Vector own = x[at];
        for (int part = 0; part < VECTOR; part++) sum += own.parts[part];
    }
#if SHUFFLE
    for (int step = 16; step; step /= 2) sum += __shfl_down_sync(~0u, sum, step, 32);
    if (threadIdx.x % 32 == 0) sums[threadIdx.x / 32] = sum;
#else
    sums[threadIdx.x] = sum;
#endif
    for (int step = THREADS / (SHUFFLE ? 64 : 2); step; step /= 2) {
        __syncthreads();
        if (threadIdx.x < step) sums[threadIdx.x] += sums[threadIdx.x + step];
    }
    if (threadIdx.x == 0) atomicAdd(total, sums[0]);
}

// Counts keys below 256, in global memory or in so many COPIES in each block's shared memory.
__global__ void histogram(int* counts, const int* keys, int n) {
    const int first = blockIdx.x * THREADS * KEYS + threadIdx.x;
#if COPIES
    __shared__ int own[COPIES * 256];
    for (int bin = threadIdx.x; bin < COPIES * 256; bin += THREADS) own[bin] = 0;
    __syncthreads();
    int* target = own + threadIdx.x / 32 % COPIES * 256;
#else
    int* target = counts;
#endif
    for (int at = first; at < min(n, first + THREADS * KEYS); at += THREADS) atomicAdd(target + keys[at], 1);
#if COPIES
    __syncthreads();
    for (int bin = threadIdx.x; bin < 256; bin += THREADS) {
        int sum = 0;
        for (int copy = 0; copy < COPIES; copy++) sum += own[copy * 256 + bin];
        atomicAdd(counts + bin, sum);
    }
#endif
}

// The running sums of each row. A block walks along its row, and scans THREADS * ITEMS elements at a time.
#define SLOT(at) ((at) + PADDING * ((at) / 32))

__global__ void row_scan(float* y, const float* __restrict__ x, int width) {
    __shared__ float items[SLOT(THREADS * ITEMS)], totals[THREADS];
    const int thread = threadIdx.x;
    float carried = 0;
    for (int start = blockIdx.x * width; start < (blockIdx.x + 1) * width; start += THREADS * ITEMS) {
        for (int item = 0; item < ITEMS; item++) items[SLOT(item * THREADS + thread)] = x[start + item * THREADS + thread];
        __syncthreads();
        float sum = 0;
        for (int item = 0; item < ITEMS; item++) items[SLOT(thread * ITEMS + item)] = sum += items[SLOT(thread * ITEMS + item)];
        totals[thread] = sum;
        for (int distance = 1; distance < THREADS; distance *= 2) {
            __syncthreads();
            const float before = thread >= distance ? totals[thread - distance] : 0;
            __syncthreads();
            totals[thread] += before;
        }
        __syncthreads();
        for (int item = 0; item < ITEMS; item++) {
            const int at = item * THREADS + thread;
            y[start + at] = carried + items[SLOT(at)] + (at >= ITEMS ? totals[at / ITEMS - 1] : 0);
        }
        carried += totals[THREADS - 1];
        __syncthreads();
    }
}

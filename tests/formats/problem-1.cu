__global__ void saxpy(float* y, const float* x, float a, int n) {
    for (int step = 0; step < STEPS; step++) {
        const int at = (blockIdx.x * STEPS + step) * THREADS + threadIdx.x;
        if (at < n) y[at] += a * x[at];
    }
}

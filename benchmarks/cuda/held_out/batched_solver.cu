// Solves many tridiagonal systems in doubles, one to a thread, by Thomas's method. A thread does SYSTEMS in turn.
#define LENGTH 48

__global__ void __launch_bounds__(THREADS, MIN_BLOCKS)
batched_solver(double* y, const double* __restrict__ sides, const double* __restrict__ x, int n) {
    constexpr int unrolled = UNROLL;
    for (int turn = 0; turn < SYSTEMS; turn++) {
        const int system = (blockIdx.x * SYSTEMS + turn) * THREADS + threadIdx.x;
        double uppers[LENGTH], rights[LENGTH], upper = 0, right = 0;
#pragma unroll unrolled
        for (int at = 0; at < LENGTH; at++) {
            const double side = sides[at * n + system], scale = 1 / (4 - side * upper);
            uppers[at] = upper = side * scale;
            rights[at] = right = (4 + x[at * n + system] - side * right) * scale;
        }
        double value = 0;
#pragma unroll unrolled
        for (int at = LENGTH - 1; at >= 0; at--) y[at * n + system] = value = rights[at] - uppers[at] * value;
    }
}

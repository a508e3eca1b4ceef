// y = A * x for a matrix in compressed rows. LANES threads share a row, and take ROWS rows in turn.
__global__ void sparse_product(float* y, const int* starts, const int* columns, const float* values, const float* x, int rows) {
    const int lane = threadIdx.x % LANES, first = (blockIdx.x * THREADS + threadIdx.x) / LANES * ROWS;
    for (int row = first; row < first + ROWS; row++) {
        float sum = 0;
        if (row < rows)
            for (int at = starts[row] + lane; at < starts[row + 1]; at += LANES) sum += values[at] * x[columns[at]];
        for (int step = LANES / 2; step; step /= 2) sum += __shfl_down_sync(~0u, sum, step, LANES);
        if (lane == 0 && row < rows) y[row] = sum;
    }
}

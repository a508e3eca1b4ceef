// y = transpose(x) for a square whose side is a multiple of TILE, directly or through shared memory.
__global__ void transpose(float* y, const float* x, int side) {
    const int top = blockIdx.y * TILE, first = blockIdx.x * TILE, lane = threadIdx.x;
#if STAGED
    __shared__ float tile[TILE][TILE + PADDING];
    for (int row = threadIdx.y; row < TILE; row += ROWS) tile[row][lane] = x[(top + row) * side + first + lane];
    __syncthreads();
    for (int row = threadIdx.y; row < TILE; row += ROWS) y[(first + row) * side + top + lane] = tile[lane][row];
#else
    for (int row = threadIdx.y; row < TILE; row += ROWS)
        y[(first + lane) * side + top + row] = x[(top + row) * side + first + lane];
#endif
}

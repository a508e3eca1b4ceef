// One step of a lattice Boltzmann fluid with nine directions, on a torus. A thread has ROWS cells of a column.
__global__ void __launch_bounds__(THREADS_X * THREADS_Y, MIN_BLOCKS)
lattice_streaming(float* y, const float* __restrict__ x, int side) {
    constexpr int east[9] = {0, 1, 0, -1, 0, 1, -1, -1, 1}, north[9] = {0, 0, 1, 0, -1, 1, 1, -1, -1};
    const int column = blockIdx.x * THREADS_X + threadIdx.x, top = (blockIdx.y * THREADS_Y + threadIdx.y) * ROWS;
    if (column >= side) return;
    for (int row = top; row < min(side, top + ROWS); row++) {
        float flows[9], mass = 0, u = 0, v = 0;
#pragma unroll
        for (int way = 0; way < 9; way++) {
            flows[way] = 1 + x[(way * side + (row - north[way] + side) % side) * side + (column - east[way] + side) % side];
            mass += flows[way];
            u += east[way] * flows[way];
            v += north[way] * flows[way];
        }
        u /= mass;
        v /= mass;
#pragma unroll
        for (int way = 0; way < 9; way++) {
            const float along = 3 * (east[way] * u + north[way] * v), weight = way == 0 ? 4 / 9.f : way < 5 ? 1 / 9.f : 1 / 36.f;
            const float settled = weight * mass * (1 + along + 0.5f * along * along - 1.5f * (u * u + v * v));
            y[(way * side + row) * side + column] = 0.4f * flows[way] + 0.6f * settled;
        }
    }
}

// The potential of charges in constant memory on a grid. A thread has TILE planes, yet the grid has a block for each.
#define CHARGES 512
__constant__ float charges[4 * CHARGES];

__global__ void coulomb_grid(float* potentials, int side, int planes) {
    const int column = blockIdx.x * blockDim.x + threadIdx.x, row = blockIdx.y * blockDim.y + threadIdx.y;
    const int first_plane = blockIdx.z * TILE;
    if (first_plane >= planes) return;
    constexpr int unrolled = UNROLL;
    float sums[TILE] = {};
#pragma unroll unrolled
    for (int charge = 0; charge < CHARGES; charge++) {
        const float* place = charges + 4 * charge;
        const float dx = column * 0.01f - place[0], dy = row * 0.01f - place[1];
#pragma unroll
        for (int plane = 0; plane < TILE; plane++) {
            const float dz = (first_plane + plane) * 0.01f - place[2];
            sums[plane] += place[3] * rsqrtf(dx * dx + dy * dy + dz * dz + 0.01f);
        }
    }
#pragma unroll
    for (int plane = 0; plane < TILE; plane++) potentials[((first_plane + plane) * side + row) * side + column] = sums[plane];
}

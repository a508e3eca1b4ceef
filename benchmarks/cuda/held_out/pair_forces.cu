// The Lennard-Jones energy of each atom with those on its list of neighbours. LANES threads share an atom.
__global__ void pair_forces(float* y, const float* __restrict__ places, const int* __restrict__ lists, int neighbours) {
    constexpr int unrolled = UNROLL;
    const int thread = blockIdx.x * THREADS + threadIdx.x, atom = thread / LANES;
    const float4 own = ((const float4*)places)[atom];
    float energy = 0;
#pragma unroll unrolled
    for (int slot = thread % LANES; slot < neighbours; slot += LANES) {
        const float4 other = ((const float4*)places)[lists[atom * neighbours + slot]];
        const float dx = own.x - other.x, dy = own.y - other.y, dz = own.z - other.z;
        const float inverse = 1 / (dx * dx + dy * dy + dz * dz + 1), cube = inverse * inverse * inverse;
        energy += cube * (2 - cube);
    }
    for (int distance = LANES / 2; distance; distance /= 2) energy += __shfl_xor_sync(~0u, energy, distance);
    if (thread % LANES == 0) y[atom] = energy;
}

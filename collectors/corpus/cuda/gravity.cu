// The acceleration of each body by all others. A thread takes BODIES, and n is a multiple of a block's.
__global__ void gravity(float4* accelerations, const float4* __restrict__ bodies, int n) {
    __shared__ float4 tile[THREADS];
    const int first = blockIdx.x * THREADS * BODIES + threadIdx.x;
    float4 own[BODIES], sums[BODIES] = {};
    for (int i = 0; i < BODIES; i++) own[i] = bodies[first + i * THREADS];
    for (int start = 0; start < n; start += THREADS) {
        if (STAGED) {
            __syncthreads();
            tile[threadIdx.x] = bodies[start + threadIdx.x];
            __syncthreads();
        }
        constexpr int unrolled = UNROLL;
#pragma unroll unrolled
        for (int j = 0; j < THREADS; j++) {
            const float4 other = STAGED ? tile[j] : bodies[start + j];
            for (int i = 0; i < BODIES; i++) {
                const float x = other.x - own[i].x, y = other.y - own[i].y, z = other.z - own[i].z;
                const float inverse = rsqrtf(x * x + y * y + z * z + 0.01f), pull = other.w * inverse * inverse * inverse;
                sums[i].x += x * pull, sums[i].y += y * pull, sums[i].z += z * pull;
            }
        }
    }
    for (int i = 0; i < BODIES; i++) accelerations[first + i * THREADS] = sums[i];
}

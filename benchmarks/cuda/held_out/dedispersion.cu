// Sums a radio signal over its channels, each delayed by its own number of samples, for many dispersions.
__global__ void dedispersion(float* y, const float* __restrict__ x, const int* __restrict__ delays, int samples, int channels) {
    constexpr int unrolled = UNROLL;
    const int sample = blockIdx.x * THREADS_X * TILE_X + threadIdx.x;
    const int trial = (blockIdx.y * THREADS_Y + threadIdx.y) * TILE_Y;
    float sums[TILE_Y][TILE_X] = {};
#pragma unroll unrolled
    for (int channel = 0; channel < channels; channel++)
#pragma unroll
        for (int i = 0; i < TILE_Y; i++) {
            const float* start = x + channel * (samples + 1024) + sample + delays[channel] * (trial + i) / 256;
#pragma unroll
            for (int j = 0; j < TILE_X; j++) sums[i][j] += start[j * THREADS_X];
        }
#pragma unroll
    for (int i = 0; i < TILE_Y; i++)
#pragma unroll
        for (int j = 0; j < TILE_X; j++) y[(trial + i) * samples + sample + j * THREADS_X] = sums[i][j];
}

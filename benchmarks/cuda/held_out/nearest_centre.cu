// The squared distance from each point to the nearest of some centres. The points' features lie in planes.
#define FEATURES 16
#define CENTRES 128
__constant__ float fixed[CENTRES * FEATURES];

__global__ void nearest_centre(float* y, const float* __restrict__ x, int n) {
    constexpr int unrolled = UNROLL;
#if STAGED
    __shared__ float centres[CENTRES * FEATURES];
    for (int at = threadIdx.x; at < CENTRES * FEATURES; at += THREADS) centres[at] = fixed[at];
    __syncthreads();
#else
    const float* centres = fixed;
#endif
    const int first = blockIdx.x * THREADS * POINTS + threadIdx.x;
    float points[POINTS][FEATURES], least[POINTS];
#pragma unroll
    for (int point = 0; point < POINTS; point++) {
        least[point] = 1e30f;
#pragma unroll
        for (int feature = 0; feature < FEATURES; feature++) points[point][feature] = x[feature * n + first + point * THREADS];
    }
#pragma unroll unrolled
    for (int centre = 0; centre < CENTRES; centre++)
#pragma unroll
        for (int point = 0; point < POINTS; point++) {
            float distance = 0;
#pragma unroll
            for (int feature = 0; feature < FEATURES; feature++) {
                const float step = points[point][feature] - centres[centre * FEATURES + feature];
                distance += step * step;
            }
            least[point] = fminf(least[point], distance);
        }
#pragma unroll
    for (int point = 0; point < POINTS; point++) y[first + point * THREADS] = least[point];
}

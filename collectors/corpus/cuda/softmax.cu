// The softmax of each row of values near zero. LANES threads share a row, strided or each with a run of it.
__global__ void softmax(float* y, const float* __restrict__ x, int width) {
    const int row = blockIdx.x * ROWS + threadIdx.y, lane = threadIdx.x;
    const int first = row * width + lane * (STRIDED ? 1 : width / LANES), step = STRIDED ? LANES : 1;
    constexpr int unrolled = UNROLL;
    float sum = 0;
#pragma unroll unrolled
    for (int at = 0; at < width / LANES; at++) sum += expf(x[first + at * step]);
    for (int other = LANES / 2; other; other /= 2) sum += __shfl_xor_sync(~0u, sum, other, LANES);
    const float scale = 1 / sum;
#pragma unroll unrolled
    for (int at = 0; at < width / LANES; at++) y[first + at * step] = expf(x[first + at * step]) * scale;
}

// Sums the shadows of a picture over their angles. The grid has a block for each row, whatever a block's height.
#define ANGLES 180
__constant__ float cosines[ANGLES], sines[ANGLES];

__global__ void back_projection(float* y, const float* __restrict__ shadows, int side) {
    constexpr int unrolled = UNROLL;
    const int column = blockIdx.x * THREADS_X + threadIdx.x, top = (blockIdx.y * THREADS_Y + threadIdx.y) * ROWS;
    if (top >= side) return;
    float sums[ROWS] = {};
#pragma unroll unrolled
    for (int angle = 0; angle < ANGLES; angle++)
#pragma unroll
        for (int down = 0; down < ROWS; down++) {
            const float place = column * cosines[angle] + (top + down) * sines[angle];
            const float* pair = shadows + angle * (2 * side + 2) + (int)place;
            sums[down] += pair[0] + (place - (int)place) * (pair[1] - pair[0]);
        }
#pragma unroll
    for (int down = 0; down < ROWS; down++) y[(top + down) * side + column] = sums[down];
}

// c = a * transpose(b) on NVIDIA's tensor cores. A warp sums ROWS x COLUMNS fragments of 16 x 16.
#include <mma.h>
using namespace nvcuda::wmma;

template <int TILE_ROWS>
__device__ void stage(half (*tile)[DEPTH + PADDING], const half* corner, int k) {
    for (int at = 8 * threadIdx.x; at < TILE_ROWS * DEPTH; at += 8 * 32 * WARPS_X * WARPS_Y)
        *(float4*)&tile[at / DEPTH][at % DEPTH] = *(const float4*)&corner[at / DEPTH * k + at % DEPTH];
}

__global__ void tensor_gemm(float* c, const half* a, const half* b, int n, int k) {
    constexpr int HEIGHT = 16 * ROWS * WARPS_Y, WIDTH = 16 * COLUMNS * WARPS_X;
    __shared__ __align__(32) half left[HEIGHT][DEPTH + PADDING], right[WIDTH][DEPTH + PADDING];
    const int row = threadIdx.x / 32 / WARPS_X * 16 * ROWS, column = threadIdx.x / 32 % WARPS_X * 16 * COLUMNS;
    fragment<accumulator, 16, 16, 16, float> sums[ROWS][COLUMNS];
    for (int i = 0; i < ROWS * COLUMNS; i++) fill_fragment(sums[i / COLUMNS][i % COLUMNS], 0.0f);
    for (int start = 0; start < k; start += DEPTH) {
        stage<HEIGHT>(left, a + blockIdx.y * HEIGHT * k + start, k);
        stage<WIDTH>(right, b + blockIdx.x * WIDTH * k + start, k);
        __syncthreads();
#pragma unroll
        for (int step = 0; step < DEPTH; step += 16) {
            fragment<matrix_a, 16, 16, 16, half, row_major> rows[ROWS];
            fragment<matrix_b, 16, 16, 16, half, col_major> columns;
            for (int i = 0; i < ROWS; i++) load_matrix_sync(rows[i], &left[row + 16 * i][step], DEPTH + PADDING);
            for (int j = 0; j < COLUMNS; j++) {
                load_matrix_sync(columns, &right[column + 16 * j][step], DEPTH + PADDING);
                for (int i = 0; i < ROWS; i++) mma_sync(sums[i][j], rows[i], columns, sums[i][j]);
            }
        }
        __syncthreads();
    }
    c += (blockIdx.y * HEIGHT + row) * n + blockIdx.x * WIDTH + column;
#pragma unroll
    for (int i = 0; i < ROWS * COLUMNS; i++)
        store_matrix_sync(c + i / COLUMNS * 16 * n + i % COLUMNS * 16, sums[i / COLUMNS][i % COLUMNS], n, mem_row_major);
}

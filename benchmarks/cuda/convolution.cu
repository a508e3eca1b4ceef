// A 15 x 15 convolution with the parameters of benchmark_hub's convolution_milo. It is not the source that was timed.
// A thread computes tile_size_x x tile_size_y pixels, a block apart. The filter is in constant memory.
#define TILE_WIDTH (block_size_x * tile_size_x)
#define TILE_HEIGHT (block_size_y * tile_size_y)
#define HALO_WIDTH (TILE_WIDTH + filter_width - 1)
#define HALO_HEIGHT (TILE_HEIGHT + filter_height - 1)
// With padding, each row of threads starts at the bank where the one above it ends.
#define PITCH (HALO_WIDTH + use_padding * ((block_size_x - HALO_WIDTH) & 31))

constexpr int SIDE = 4096, INPUT_WIDTH = SIDE + filter_width - 1, INPUT_HEIGHT = SIDE + filter_height - 1;
__constant__ float weights[filter_height * filter_width];

__device__ float read(const float* pixel) { return read_only ? __ldg(pixel) : *pixel; }

__global__ void convolution(float* output, float* input) {
    const int left = blockIdx.x * TILE_WIDTH, top = blockIdx.y * TILE_HEIGHT, x = threadIdx.x, y = threadIdx.y;
#if use_shmem
    __shared__ float halo[HALO_HEIGHT][PITCH];
#pragma unroll
    for (int row = y; row < HALO_HEIGHT; row += block_size_y)
#pragma unroll
        for (int column = x; column < HALO_WIDTH; column += block_size_x)
            if (top + row < INPUT_HEIGHT && left + column < INPUT_WIDTH)
                halo[row][column] = read(input + (top + row) * INPUT_WIDTH + left + column);
    __syncthreads();
#define PIXEL(row, column) halo[y + (row)][x + (column)]
#else
    const float* corner = input + (top + y) * INPUT_WIDTH + left + x;  // The input has spare rows below.
#define PIXEL(row, column) read(corner + (row) * INPUT_WIDTH + (column))
#endif
    float sums[tile_size_y][tile_size_x] = {};
#pragma unroll
    for (int i = 0; i < filter_height; i++)
#pragma unroll
        for (int j = 0; j < filter_width; j++)
#pragma unroll
            for (int down = 0; down < tile_size_y; down++)
#pragma unroll
                for (int across = 0; across < tile_size_x; across++)
                    sums[down][across] += PIXEL(down * block_size_y + i, across * block_size_x + j) * weights[i * filter_width + j];
#pragma unroll
    for (int down = 0; down < tile_size_y; down++)
#pragma unroll
        for (int across = 0; across < tile_size_x; across++) {
            const int row = top + y + down * block_size_y, column = left + x + across * block_size_x;
            if (row < SIDE && column < SIDE) output[row * SIDE + column] = sums[down][across];
        }
}

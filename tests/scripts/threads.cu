// Kernels for the tests of reading threads. All take (y, x, keys, n), in 64 blocks of 128 threads.
#define KERNEL(name) extern "C" __global__ void name(float* y, const float* x, int* keys, int n)
#define AT (blockIdx.x * blockDim.x + threadIdx.x)

KERNEL(contiguous) { y[AT] = x[AT]; }
KERNEL(strided) { y[AT] = x[AT * 8]; }
KERNEL(vectors) { ((float4*)y)[AT] = ((const float4*)x)[AT]; }
KERNEL(gathered) { y[AT] = x[keys[AT]]; }
KERNEL(divided) { y[AT] = x[AT / 3 * 3 + (long)AT * n / (n * 8192L)]; }
KERNEL(float_address) { y[AT] = x[(int)floorf(AT * 0.5f)]; }

template <int PITCH> __device__ void through_columns(float* y, const float* x) {
    __shared__ float tile[128][PITCH];
    tile[threadIdx.x][0] = x[AT];
    __syncthreads();
    y[AT] = tile[threadIdx.x ^ 1][0];
}
KERNEL(conflicting) { through_columns<32>(y, x); }
KERNEL(padded) { through_columns<33>(y, x); }

KERNEL(staged_keys) {
    extern __shared__ int staged[];
    staged[threadIdx.x] = AT * 8;
    __syncthreads();
    y[AT] = x[staged[threadIdx.x ^ 1]];
}

KERNEL(long_loop) {
    float sum = 0;
    for (int step = 0; step < n; step++) sum += x[step * 128 + threadIdx.x];
    y[AT] = sum;
}

KERNEL(triangle) {
    float sum = 0;
    for (int row = 0; row < n; row++)
#pragma unroll 1
        for (int column = 0; column <= row; column++) sum += x[column * 128 + threadIdx.x];
    y[AT] = sum;
}

KERNEL(uneven_loop) {
    float sum = 0;
#pragma unroll 1
    for (int step = 0; step < (threadIdx.x % 32 ? 1 : n); step++) sum += x[step * 128 + threadIdx.x];
    y[AT] = sum;
}

KERNEL(first_warp) { if (threadIdx.x < 32) y[AT] = x[AT]; }

KERNEL(searching) {
    int low = 0, high = 8192;
    while (high - low > 1) (keys[(low + high) / 2] <= (int)AT * 8 ? low : high) = (low + high) / 2;
    y[AT] = x[low];
}

KERNEL(switching) {
    switch (n % 5) {
    case 0: y[AT] = x[AT]; break;
    case 1: y[AT] = sinf(x[AT * 2]); break;
    case 2: atomicAdd(y, x[AT]); break;
    case 3: printf("%d", n); break;
    default: y[AT] = pow((double)x[AT], 1.5);
    }
}

KERNEL(swapping) {
    int seen = keys[0], expected;
    do expected = seen, seen = atomicCAS(keys, expected, max(expected, (int)AT));
    while (seen != expected);
}

KERNEL(escaping) {
    float real = x[AT];
    for (int step = 0; step < n && real < 4; step++) real = real * real + 0.3f, y[AT] = step;
}

struct Particle { double position[3]; char kind; float mass; };
KERNEL(structures) { y[AT] = ((const Particle*)x)[AT].mass; }

KERNEL(local_array) {
    float own[64];
    for (int at = 0; at < 64; at++) own[at] = x[at * n];
    y[AT] = own[keys[AT] % 64];
}

__device__ __noinline__ float apart(float value) { return value * value; }
KERNEL(calling) { y[AT] = apart(x[AT]); }

#ifndef __HIPCC_RTC__
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cuda_fp16.h>
#include <cuda_pipeline_primitives.h>

KERNEL(halves) { ((half2*)y)[AT] = __hfma2(((const half2*)x)[AT], __float2half2_rn(2), h2exp(((half2*)y)[AT])); }

KERNEL(groups) {
    namespace cg = cooperative_groups;
    y[AT] = cg::reduce(cg::tiled_partition<32>(cg::this_thread_block()), x[AT], cg::plus<float>());
}

KERNEL(matrices) {
    __shared__ float4 tile[128];
    __pipeline_memcpy_async(tile + threadIdx.x, (const float4*)x + AT, 16);
    __pipeline_commit();
    __pipeline_wait_prior(0);
    unsigned a[4], address = __cvta_generic_to_shared(tile + threadIdx.x);
    float c[4] = {};
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];" : "=r"(a[0]), "=r"(a[1]), "=r"(a[2]), "=r"(a[3]) : "r"(address));
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%4,%5}, {%0,%1,%2,%3};"
                 : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3]) : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]));
    y[AT] = c[0];
}
#else
typedef float four __attribute__((ext_vector_type(4)));
typedef _Float16 four_halves __attribute__((ext_vector_type(4)));
KERNEL(matrices) {
    const four_halves own = ((const four_halves*)x)[AT];
    ((four*)y)[AT] = __builtin_amdgcn_mfma_f32_16x16x16f16(own, own, four{}, 0, 0, 0);
}
#endif

KERNEL(volatile_index) {
    volatile int place = AT * 8;
    y[AT] = x[place];
}

KERNEL(local_table) {
    int places[8];
#pragma unroll 1
    for (int slot = 0; slot < 8; slot++) places[slot] = AT * 8 + slot;
    volatile int slots[2] = {n % 8, 7 - n % 8};
    y[AT] = x[places[slots[threadIdx.x % 2]]];
}

KERNEL(volatile_counter) {
    float sum = 0;
    for (volatile int step = 0; step < n; step = step + 1) sum += x[step * 128 + threadIdx.x];
    y[AT] = sum;
}

KERNEL(bounded) {
    const int row = blockIdx.y, column = AT;
    if (row >= n || column >= 1024) return;
    float sum = 0;
    for (int step = 0; step < 64; step++) sum += x[(step * n + row) * 1024 + column];
    y[row * 1024 + column] = sum;
}

KERNEL(lower_half) {
    if (blockIdx.x > blockIdx.y) return;
    float sum = 0;
    for (int step = 0; step < 64; step++) sum += x[step * 128 + threadIdx.x];
    y[AT] = sum;
}

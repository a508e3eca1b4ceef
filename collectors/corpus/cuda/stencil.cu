// A seven-point stencil on the inside of a cube. A thread marches through PLANES points.
__global__ void stencil(float* y, const float* __restrict__ x, int side) {
    const int column = blockIdx.x * blockDim.x + threadIdx.x, row = blockIdx.y * blockDim.y + threadIdx.y;
    if (column < 1 || row < 1 || column > side - 2 || row > side - 2) return;
    const int area = side * side, first = 1 + blockIdx.z * PLANES;
    for (int plane = first; plane < min(first + PLANES, side - 1); plane++) {
        const int at = plane * area + row * side + column;
        y[at] = 0.4f * x[at] + 0.1f * (x[at - 1] + x[at + 1] + x[at - side] + x[at + side] + x[at - area] + x[at + area]);
    }
}

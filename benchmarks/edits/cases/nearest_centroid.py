"""Assigns each point to its nearest centroid, as in k-means or vector quantisation."""

import torch
import triton
import triton.language as tl


@triton.jit
def assign_kernel(
    points_ptr,
    centroids_ptr,
    norms_ptr,
    index_ptr,
    dist_ptr,
    n_centroids,
    DIM: tl.constexpr,
    BLOCK_P: tl.constexpr,
    BLOCK_C: tl.constexpr,
):
    p = tl.program_id(0) * BLOCK_P + tl.arange(0, BLOCK_P)
    d = tl.arange(0, DIM)
    points = tl.load(points_ptr + p[:, None] * DIM + d[None, :])
    best = tl.full((BLOCK_P,), float("inf"), tl.float32)
    best_index = tl.zeros((BLOCK_P,), tl.int32)
    for first in range(0, n_centroids, BLOCK_C):
        c = first + tl.arange(0, BLOCK_C)
        centroids = tl.load(centroids_ptr + c[None, :] * DIM + d[:, None])
        cross = tl.dot(points, centroids)
        dist = tl.load(norms_ptr + c)[None, :] - 2.0 * cross
        nearest, where = tl.min(dist, axis=1, return_indices=True)
        best_index = tl.where(nearest < best, first + where, best_index)
        best = tl.minimum(best, nearest)
    tl.store(index_ptr + p, best_index)
    tl.store(dist_ptr + p, best + tl.sum(points * points, axis=1))


POINTS = 131072
CENTROIDS = 1024
DIM = 64
BLOCK_P = 128

points = torch.randn(POINTS, DIM, device="cuda")
centroids = torch.randn(CENTROIDS, DIM, device="cuda")
norms = (centroids * centroids).sum(dim=1)
index = torch.empty(POINTS, device="cuda", dtype=torch.int32)
dist = torch.empty(POINTS, device="cuda")
assign_kernel[(POINTS // BLOCK_P,)](
    points, centroids, norms, index, dist, CENTROIDS, DIM, BLOCK_P, BLOCK_C=64, num_warps=8, num_stages=3
)

"""Histogram of normal samples, with one atomic for each. Usage: histogram.py [SAMPLES BINS]"""

import sys

import torch
import triton
import triton.language as tl


@triton.jit
def histogram_kernel(samples_ptr, counts_ptr, n_samples, n_bins, BLOCK: tl.constexpr, PASSES: tl.constexpr):
    for turn in range(PASSES):
        index = (turn * tl.num_programs(0) + tl.program_id(0)) * BLOCK + tl.arange(0, BLOCK)
        sample = tl.load(samples_ptr + index, mask=index < n_samples, other=0.0)
        # The bins cover [-4, 4), and the outer two take what lies beyond.
        slot = ((sample + 4.0) * (n_bins * 0.125)).to(tl.int32)
        slot = tl.minimum(tl.maximum(slot, 0), n_bins - 1)
        tl.atomic_add(counts_ptr + slot, 1, mask=index < n_samples, sem="relaxed")


def main(samples: int = 2**22, bins: int = 4096) -> None:
    x = torch.randn(samples, device="cuda")
    counts = torch.zeros(bins, device="cuda", dtype=torch.int32)
    histogram_kernel[lambda meta: (triton.cdiv(samples, meta["BLOCK"] * meta["PASSES"]),)](
        x, counts, samples, bins, BLOCK=512, PASSES=2, num_warps=4
    )
    half = bins // 2
    below = ((x + 4) * (bins * 0.125) < half).sum()
    torch.testing.assert_close([counts[:half].sum(), counts[half:].sum()], [below, samples - below])


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

"""Runs generated kernels in Triton's interpreter. Usage: generated_agree.py TILING FIRST_SEED END_SEED

Each must write finite values, the same with two tilings, and nothing outside its tensors.
"""

import os
import sys

os.environ["TRITON_INTERPRET"] = "1"

import torch

from collectors.corpus.generated import allocate, launch
from collectors.generator.kernels import generate

TILINGS = {
    "1d": ({"XBLOCK": 256}, {"XBLOCK": 1024}),
    "rows": ({"XBLOCK": 4}, {"XBLOCK": 16}),
    "2d": ({"XBLOCK": 16, "RBLOCK": 128}, {"XBLOCK": 64, "RBLOCK": 32}),
    "3d": ({"XBLOCK": 8, "YBLOCK": 32, "RBLOCK": 16}, {"XBLOCK": 32, "YBLOCK": 16, "RBLOCK": 32}),
}
MARGIN = 4096


def outputs(draft, tiles):
    """Whatever is read in a margin differs between calls."""
    margins = {name: torch.randint(50, 100, (MARGIN,)) for name in draft.tensors}
    with torch.random.fork_rng():
        torch.manual_seed(0)
        inner = {name: allocate(tensor, "cpu") for name, tensor in draft.tensors.items()}
    padded = {name: torch.cat([margins[name].to(own.dtype), own] * 2) for name, own in inner.items()}
    tensors = {name: padded[name][MARGIN : MARGIN + len(own)] for name, own in inner.items()}
    launch(draft, "kernel", tensors, tiles)
    for name, own in inner.items():
        assert (padded[name].view(2, -1)[:, :MARGIN] == margins[name]).all()
        assert draft.tensors[name].fill == "zeros" or own.equal(tensors[name])
    return [tensors[name].double() for name, tensor in draft.tensors.items() if tensor.fill == "zeros"]


tiling, first, end = sys.argv[1:]
for seed in range(int(first), int(end)):
    draft = generate(tiling, seed, max_elements=2**14)
    pairs = list(zip(*(outputs(draft, tiles) for tiles in TILINGS[tiling]), strict=True))
    errors = [(one - other).norm() / (one.norm() + 1e-9) for one, other in pairs]
    print(seed, "agrees" if pairs and all(error < 1e-2 for error in errors) else f"differs by {errors}")

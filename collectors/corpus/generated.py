"""A random kernel of `collectors.generator`. Usage: generated.py 1d|rows|2d|3d SEED"""

import linecache
import sys
from collections.abc import Mapping
from typing import Any

import torch
import triton

from collectors.generator.draft import Draft, Tensor
from collectors.generator.kernels import generate

DEFAULT_TILES = {
    "1d": {"XBLOCK": 512},
    "rows": {"XBLOCK": 2},
    "2d": {"XBLOCK": 8, "RBLOCK": 64},
    "3d": {"XBLOCK": 8, "YBLOCK": 16, "RBLOCK": 8},
}


def allocate(tensor: Tensor, device: str) -> torch.Tensor:
    size, kind = (tensor.elements,), {"dtype": getattr(torch, tensor.dtype), "device": device}
    match tensor.fill:
        case "normal":
            return torch.randn(size, **kind)
        case "uniform":
            return torch.randint(tensor.limit, size, **kind)
        case "nearby":
            return torch.arange(tensor.elements, **kind) + torch.randint(tensor.limit, size, **kind)
        case "permutation":
            return torch.randperm(tensor.elements, **kind)
        case "zeros":
            return torch.zeros(size, **kind)


def launch(draft: Draft, name: str, tensors: Mapping[str, torch.Tensor], tiles: Mapping[str, int]) -> None:
    source, file = draft.source(name), f"{name}.py"
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    module: dict[str, Any] = {"__name__": name}
    exec(compile(source, file, "exec"), module)

    def grid(meta: Mapping[str, int]) -> tuple[int, ...]:
        return tuple(triton.cdiv(draft.lengths[axis], meta[f"{axis.upper()}BLOCK"]) for axis in draft.grid)

    module[name][grid](**tensors, **draft.integers, **draft.constants, **tiles)


def main(tiling: str, seed: str) -> None:
    draft = generate(tiling, int(seed))
    tensors = {name: allocate(tensor, "cuda") for name, tensor in draft.tensors.items()}
    launch(draft, f"generated_{tiling}_{seed}", tensors, DEFAULT_TILES[tiling])


if __name__ == "__main__":
    main(*sys.argv[1:])

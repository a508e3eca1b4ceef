"""The values that `tuner moe` tries for each parameter of an engine's mixture-of-experts kernel.

The kernel is a tiled matrix product. BLOCK_SIZE_M counts a tile's rows, which are tokens sent to one expert.
BLOCK_SIZE_N counts its output columns, and BLOCK_SIZE_K the depth of one step of its loop. GROUP_SIZE_M is
how many rows of tiles are worked through together, for reuse in the L2 cache.
"""

from collections.abc import Sequence

from collectors.records.config import Config
from tuner.moe.layer import Layer

TILE_ROWS = (16, 32, 64, 128, 256)
TILE_COLUMNS = (32, 64, 128, 256)
TILE_DEPTHS = (32, 64, 128, 256)
ALWAYS_TRIED_ROWS = 64
"""Hopper's fastest matrix instructions need this many rows, so padding up to it can pay."""
MAX_PADDING_FACTOR = 4
"""Beyond that, a tile has at most this many times the rows that an expert gets on average."""
KEPT_OPTIONS = ("num_ctas", "waves_per_eu", "kpack", "matrix_instr_nonkdim")
"""Compiler options that are not tuned, and keep the baseline's values."""


def values_to_try(layer: Layer, tokens: int, baseline: Config, amd: bool) -> dict[str, tuple[int, ...]]:
    """Return each parameter's values for a batch of `tokens`.

    The first value is that of the `baseline`, which the engine would use untuned, or else Triton's default.
    """
    rows_per_expert = tokens * (layer.top_k - layer.shared_experts) / layer.routed_experts
    max_rows = max(ALWAYS_TRIED_ROWS, MAX_PADDING_FACTOR * rows_per_expert)
    # A step of the loop reads one scale, so it must stay within a block of weights that share one.
    max_depth = min(layer.block_shape) if layer.block_shape else max(TILE_DEPTHS)
    alternatives: dict[str, Sequence[int]] = {
        "BLOCK_SIZE_M": [rows for rows in TILE_ROWS if rows <= max_rows],
        "BLOCK_SIZE_N": TILE_COLUMNS,
        "BLOCK_SIZE_K": [depth for depth in TILE_DEPTHS if depth <= max_depth],
        "GROUP_SIZE_M": (1, 16, 64),
        "num_warps": (2, 4, 8) if amd else (4, 8),
        "num_stages": (1, 2) if amd else (2, 3, 4, 5),
    }
    for option in KEPT_OPTIONS:
        if option in baseline:
            alternatives[option] = ()

    triton_defaults = {"num_warps": 4, "num_stages": 2 if amd else 3}
    untuned = {**triton_defaults, **baseline}
    space = {}
    for name, values in alternatives.items():
        first_value = int(untuned[name])
        space[name] = (first_value, *(value for value in values if value != first_value))
    return space

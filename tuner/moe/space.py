"""The values that are tried for each entry of an engine's file."""

from collectors.records.config import Config
from tuner.moe.layer import Layer

SIDES = (16, 32, 64, 128, 256)
ALWAYS_TRIED_ROWS = 64
"""Hopper's fastest matrix instructions need this many rows, so padding up to it can pay."""
KEPT_OPTIONS = ("num_ctas", "waves_per_eu", "kpack", "matrix_instr_nonkdim")
"""These are not tuned, and keep the baseline's values."""


def values_to_try(layer: Layer, tokens: int, baseline: Config, amd: bool) -> dict[str, tuple[int, ...]]:
    """Return each parameter's values, of which the first is that of the `baseline`, or else Triton's."""
    rows_per_expert = tokens * (layer.top_k - layer.shared_experts) / layer.routed_experts
    deepest = min(layer.block_shape or SIDES[-1:])  # A step of the loop reads one scale.
    values = {
        "BLOCK_SIZE_M": [rows for rows in SIDES if rows <= max(ALWAYS_TRIED_ROWS, 4 * rows_per_expert)],
        "BLOCK_SIZE_N": SIDES[1:],
        "BLOCK_SIZE_K": [depth for depth in SIDES[1:] if depth <= deepest],
        "GROUP_SIZE_M": (1, 16, 64),
        "num_warps": (2, 4, 8) if amd else (4, 8),
        "num_stages": (1, 2) if amd else (2, 3, 4, 5),
    }
    values |= {name: () for name in KEPT_OPTIONS if name in baseline}
    first = {"num_warps": 4, "num_stages": 2 if amd else 3, **baseline}
    return {name: tuple(dict.fromkeys((int(first[name]), *choices))) for name, choices in values.items()}

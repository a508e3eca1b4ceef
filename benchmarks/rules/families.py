"""The kernel families on which rules are scored, each with its ranges of sizes and its space."""

import math
import random
from dataclasses import dataclass
from pathlib import Path

from collectors.dataset.families import CORPUS
from tuner.tuning.ranges import expand_ranges

KERNELS = Path(__file__).with_name("kernels")
RANDOM_SHAPES = 16


@dataclass(frozen=True)
class Family:
    """A script whose arguments are sizes, and the configurations of its one kernel."""

    script: Path
    arguments: str
    """The script's arguments, with each range's name in braces."""
    ranges: dict[str, tuple[int, int]]
    space: dict[str, list[int]]

    @property
    def range_texts(self):
        """The ranges, as `--range` takes them."""
        return [f"{name}={low}..{high}" for name, (low, high) in self.ranges.items()]

    def range_shapes(self):
        """Return the script's arguments at each shape that `--range` runs."""
        return [" ".join(shape) for shape in expand_ranges(self.range_texts, [tuple(self.arguments.split())])]

    def random_shapes(self, seed=0, count=RANDOM_SHAPES):
        """Return the script's arguments at distinct sizes that are uniform in the logarithm."""
        generator = random.Random(seed)
        shapes = []
        for _ in range(count):
            sizes = {}
            for name, (low, high) in self.ranges.items():
                sizes[name] = round(2 ** generator.uniform(math.log2(low), math.log2(high)))
            shapes.append(self.arguments.format(**sizes))
        return list(dict.fromkeys(shapes))

    def swept_shapes(self):
        """Return the shapes of `--range` and random ones. One range adds round sizes, and those less one."""
        shapes = [*self.range_shapes(), *self.random_shapes()]
        if len(self.ranges) == 1:
            [(name, (low, high))] = self.ranges.items()
            for power in range(high.bit_length()):
                sizes = (2**power - 1, 2**power, 3 * 2**power - 1, 3 * 2**power)
                shapes += [self.arguments.format(**{name: size}) for size in sizes if low <= size <= high]
        return sorted(set(shapes), key=lambda shape: [int(word) for word in shape.split()])


HELD_OUT = {
    "split_decode": Family(
        script=KERNELS / "split_decode.py",
        arguments="{BATCH}",
        ranges={"BATCH": (1, 128)},
        space={"BLOCK_N": [16, 32, 64, 128], "num_warps": [2, 4, 8], "num_stages": [2, 3, 4]},
    ),
    "scaled_matmul": Family(
        script=KERNELS / "scaled_matmul.py",
        arguments="{TOKENS}",
        ranges={"TOKENS": (8, 4096)},
        space={"BLOCK_M": [16, 32, 64, 128], "BLOCK_N": [32, 64, 128], "num_warps": [4, 8]},
    ),
    "group_norm": Family(
        script=KERNELS / "group_norm.py",
        arguments="{PIXELS}",
        ranges={"PIXELS": (64, 16384)},
        space={"BLOCK_C": [2, 4, 8], "BLOCK_P": [128, 256, 512, 1024], "num_warps": [4, 8, 16]},
    ),
    "rotary": Family(
        script=KERNELS / "rotary.py",
        arguments="{TOKENS}",
        ranges={"TOKENS": (16, 16384)},
        space={"BLOCK_T": [1, 2, 4, 8], "BLOCK_H": [2, 4, 16], "num_warps": [2, 4, 8]},
    ),
}
"""Written to score the rules. Nothing is fitted on them."""

DEVELOPMENT = {
    "decode_attention": Family(
        script=KERNELS / "decode_attention.py",
        arguments="{BATCH}",
        ranges={"BATCH": (1, 256)},
        space={"BLOCK_H": [16, 32, 64], "BLOCK_N": [32, 64, 128], "num_warps": [4, 8], "num_stages": [2, 3]},
    ),
    "gated_projection": Family(
        script=KERNELS / "gated_projection.py",
        arguments="{TOKENS}",
        ranges={"TOKENS": (8, 4096)},
        space={
            "BLOCK_M": [16, 32, 64, 128],
            "BLOCK_N": [32, 64, 128],
            "num_warps": [4, 8],
            "num_stages": [3, 4],
        },
    ),
    "row_entropy": Family(
        script=KERNELS / "row_entropy.py",
        arguments="{WIDTH}",
        ranges={"WIDTH": (256, 65536)},
        space={"BLOCK_R": [1, 2, 4], "BLOCK_C": [256, 512, 1024, 2048], "num_warps": [2, 4, 8]},
    ),
    "symmetrise": Family(
        script=KERNELS / "symmetrise.py",
        arguments="{SIDE}",
        ranges={"SIDE": (64, 4096)},
        space={"BLOCK_Y": [16, 32, 64, 128], "BLOCK_X": [16, 32, 64], "num_warps": [2, 4, 8]},
    ),
    "layer_norm": Family(
        script=CORPUS / "layer_norm.py",
        arguments="2048 {WIDTH}",
        ranges={"WIDTH": (128, 32768)},
        space={"TILE": [2**power for power in range(7, 14)], "num_warps": [2, 4, 8, 16]},
    ),
    "paged_decode": Family(
        script=CORPUS / "paged_decode.py",
        arguments="{SEQUENCES} 1024",
        ranges={"SEQUENCES": (1, 128)},
        space={"TOKEN_TILE": [32, 64, 128], "VALUE_TILE": [32, 64, 128], "num_warps": [2, 4, 8]},
    ),
    "causal_attention": Family(
        script=CORPUS / "causal_attention.py",
        arguments="1 2 {LENGTH}",
        ranges={"LENGTH": (64, 8192)},
        space={"ROWS": [32, 64, 128], "STEP": [32, 64, 128], "num_warps": [4, 8]},
    ),
    "column_sum": Family(
        script=CORPUS / "column_sum.py",
        arguments="{ROWS} {COLUMNS}",
        ranges={"ROWS": (128, 8192), "COLUMNS": (128, 8192)},
        space={"XBLOCK": [4, 16, 32, 64], "RBLOCK": [16, 64, 128, 256], "num_warps": [8]},
    ),
}
"""These steered the design of the rules."""

FAMILIES = HELD_OUT | DEVELOPMENT

"""Assembles a random CUDA kernel from a seed. All of its configurations compute the same matrix."""

import random
from collections.abc import Sequence
from dataclasses import dataclass

from collectors.generator.cuda.reads import REUSING, STAGED_STEPS, STREAMING, Read, Sizes

MAX_GRID_ROWS = 65535
ARITHMETIC = (
    "term = term * term * 0.5f + 0.25f;",
    "for (int turn = 0; turn < 12; turn++) term = term * (0.9f - 0.5f * term) + 0.1f;",
    "term = __expf(-term);",
    "term = rsqrtf(term + 1);",
    "term = 1 / (term + 1);",
    "term = sqrtf(term) * cosf(term * 0.5f);",
    "term += (column * 7 + step) % (height - 1) * 1e-5f;",
    "if (column % 3 == 0) for (int turn = 0; turn < 6; turn++) term = __expf(-term);",
    "term = term * (term * 0.5 + 0.1);",
)
"""Each keeps a small positive term small and positive, so that sums round alike. The last is in doubles."""
ENDINGS = {
    "rows": "if (INSIDE) y[row * width + column] = sums[i][j];",
    "columns": "if (INSIDE) y[column * height + row] = sums[i][j];",
    "updates": "if (INSIDE) y[row * width + column] = 0.5f * y[row * width + column] + sums[i][j];",
    "row sums": """float total = sums[i][j];
        for (int lanes = LANES / 2; lanes; lanes /= 2) total += __shfl_xor_sync(~0u, total, lanes);
        if (threadIdx.x % LANES == 0 && row < height) atomicAdd(y + row, total);""",
}
ENDING_WEIGHTS = (6, 1, 1, 2)
PLACES = ("threadIdx.{axis} + {index} * THREADS_{AXIS}", "threadIdx.{axis} * TILE_{AXIS} + {index}")
"""A thread's points along an axis lie a block apart, or side by side."""

_SOURCE = """#define STEPS {steps}
#define BLOCK_WIDTH (THREADS_X * TILE_X)
#define BLOCK_HEIGHT (THREADS_Y * TILE_Y)
#define THREAD (threadIdx.y * THREADS_X + threadIdx.x)
#define LANES (THREADS_X < 32 ? THREADS_X : 32)
#define INSIDE (row < height && column < width)
#define EACH_POINT \\
    _Pragma("unroll") for (int i = 0; i < TILE_Y; i++) _Pragma("unroll") for (int j = 0; j < TILE_X; j++)
#define PLACE const int down = {down}, across = {across}, row = top + down, column = left + across
constexpr int UNROLLED_STEPS = UNROLL;
{constants}
__global__ void {name}(float* y, {parameters}int height, int width) {{
    const int left = blockIdx.x * BLOCK_WIDTH, top = blockIdx.y * BLOCK_HEIGHT;
    if (top >= height) return;{prologues}
    float sums[TILE_Y][TILE_X] = {{}};
    for (int first_step = 0; first_step < STEPS; first_step += {stretch}) {{{staging}
#pragma unroll UNROLLED_STEPS
        for (int step = first_step; step < min(STEPS, first_step + {stretch}); step++) EACH_POINT {{
            PLACE;
            if (!({guard})) continue;
            float term = {term};
            {arithmetic}
            sums[i][j] += term;
        }}
    }}
    EACH_POINT {{
        PLACE;
        {ending}
    }}
}}
"""
_PROBLEM = """kernel = "{name}"
grid = [
    "cdiv({width}, THREADS_X * TILE_X)",
    "min({max_grid_rows}, {excess} * cdiv({height}, THREADS_Y * TILE_Y))",
]
block = ["THREADS_X", "THREADS_Y"]
constraints = ["32 <= THREADS_X * THREADS_Y <= 1024", "THREADS_X * TILE_X * THREADS_Y * TILE_Y <= 2048"]

[parameters]
THREADS_X = [32, 8, 16, 64, 128, 256]
THREADS_Y = [4, 1, 2, 8, 16]
TILE_X = [1, 2, 4, 8]
TILE_Y = [1, 2, 4, 8]
UNROLL = {unrolls}
PADDING = {paddings}

[arguments]
y = {{ type = "float32", shape = [{points}] }}
{arrays}
height = {{ type = "int32", value = {height} }}
width = {{ type = "int32", value = {width} }}
"""


@dataclass(frozen=True)
class CudaKernel:
    name: str
    source: str
    problem: str
    """The text of its problem file."""


def generate(seed: int) -> CudaKernel:
    """Return the kernel of a seed."""
    rng = random.Random(f"cuda {seed}")
    name = f"generated_cuda_{seed}"
    is_streaming = rng.random() < 0.45
    sizes = _draw_sizes(rng, is_streaming)
    makers = [rng.choice(STREAMING if is_streaming else REUSING)]
    makers += rng.choices(STREAMING + REUSING if is_streaming else REUSING, k=rng.choice((0, 1, 1, 2)))
    reads = {f"x{number}": make(f"x{number}", sizes, rng) for number, make in enumerate(makers)}
    return CudaKernel(name, _source(name, sizes, reads, rng), _problem(name, sizes, reads, rng))


def _draw_sizes(rng: random.Random, is_streaming: bool) -> Sizes:
    """Draw sizes for which the kernel takes from a few microseconds to about a millisecond."""
    steps = rng.choice((1, 1, 2, 3, 8, 24, 64) if is_streaming else (4, 9, 25, 49, 121, 256))
    terms = 2 ** rng.uniform(20, 25.5) if is_streaming else 2 ** rng.uniform(23, 28.5)
    points = min(terms / steps, 2**23)
    height = points**0.5 * 2 ** rng.uniform(-1.5, 1.5)
    multiple = rng.choice((1, 8, 256, 256))
    return Sizes(
        height=multiple * max(1, round(height / multiple)),
        width=multiple * max(1, round(points / height / multiple)),
        steps=steps,
    )


def _source(name: str, sizes: Sizes, reads: dict[str, Read], rng: random.Random) -> str:
    qualifier = rng.choice(("", " __restrict__"))
    constants = []
    parameters = []
    for array, read in reads.items():
        if read.is_constant:
            constants.append(f"__constant__ float {array}[{read.elements}];")
        else:
            parameters.append(f"const float*{qualifier} {array}, ")
        parameters += [f"const int*{qualifier} {keys}, " for keys in read.key_arrays]
    staging = "".join(read.staging for read in reads.values())
    [ending] = rng.choices(list(ENDINGS), ENDING_WEIGHTS)
    # Reads of shared and constant memory stay in bounds at any point, and a stray sum is never stored.
    is_on_chip = all(read.uses_shared_memory or read.is_constant for read in reads.values())
    return _SOURCE.format(
        name=name,
        steps=sizes.steps,
        down=rng.choice(PLACES).format(axis="y", AXIS="Y", index="i"),
        across=rng.choices(PLACES, (3, 1))[0].format(axis="x", AXIS="X", index="j"),
        constants="\n".join(constants),
        parameters="".join(parameters),
        prologues="".join(read.prologue for read in reads.values()),
        stretch=STAGED_STEPS if staging else "STEPS",
        staging=_between_barriers(staging),
        guard="true" if is_on_chip and ending != "row sums" else "INSIDE",
        term=rng.choice((" * ", " + ")).join(read.value for read in reads.values()),
        arithmetic=" ".join(rng.choices(ARITHMETIC, k=rng.choice((0, 0, 0, 1, 1, 2, 4)))),
        ending=ENDINGS[ending],
    )


def _between_barriers(statements: str) -> str:
    return f"\n        __syncthreads();{statements}\n        __syncthreads();" if statements else ""


def _problem(name: str, sizes: Sizes, reads: dict[str, Read], rng: random.Random) -> str:
    arrays = []
    for array, read in reads.items():
        memory = ', memory = "constant"' if read.is_constant else ""
        arrays.append(f'{array} = {{ type = "float32", shape = [{read.elements}]{memory} }}')
        arrays += [f"{keys} = {entry}" for keys, entry in read.key_arrays.items()]
    return _PROBLEM.format(
        name=name,
        height=sizes.height,
        width=sizes.width,
        points=sizes.points,
        max_grid_rows=MAX_GRID_ROWS,
        excess=rng.choices((1, 2, 8, 32), (16, 1, 1, 1))[0],
        unrolls=_up_to((1, 2, 4, 8), sizes.steps),
        paddings=[0, 1] if any(read.uses_shared_memory for read in reads.values()) else [0],
        arrays="\n".join(arrays),
    )


def _up_to(values: Sequence[int], limit: int) -> list[int]:
    return [value for value in values if value <= limit]

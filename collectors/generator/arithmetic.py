"""Writes the arithmetic of a random Triton kernel: chains of random steps that combine loaded values.

Each function adds lines to a `Draft`, the kernel being written. A *value* is the name of a variable in it.

Configurations are checked against each other, and they round sums differently. So every float step keeps its
result small and is continuous, which keeps a small difference small. The order of the random draws must not
change, since the dataset names each kernel by its seed.
"""

from collections.abc import Sequence

from collectors.generator.draft import Axes, Draft, dense_offset, weighted_choice
from collectors.generator.memory import load

# The code of each step, with its weight. `a` is the result so far, and `b` is another value.
_FLOAT_STEPS = {
    "{a} * 0.5 + {b} * 0.25": 8,
    "({a} - {b}) * 0.5": 4,
    "tl.minimum(tl.abs({a} * {b}), 3.0)": 3,
    "tl.maximum({a}, {b} * 0.1)": 3,
    "tl.where({a} > {b}, {a} - {b}, 0.01 * ({a} - {b})) * 0.5": 2,
    "tl.exp(-tl.abs({a})) + {b} * 0.5": 2,
    "tl.sigmoid({a}) * {b}": 2,
    "tl.log(1.0 + tl.abs({a} + {b}))": 1,
    "{b} * tl.rsqrt(1.0 + {a} * {a})": 1,
    "tl.sqrt({a} * {a} + {b} * {b} + 0.1) * 0.5": 1,
    "{a} / (1.0 + tl.abs({b}))": 2,
    "tl.erf({a}) * {b}": 1,
    "tl.sin({a}) + {b} * 0.5": 1,
}
_INTEGER_STEPS = {
    "{a} + {b}": 4,
    "{a} ^ ({b} >> 3)": 4,
    "({a} << 5) | ({b} & 31)": 3,
    "{a} * 40503 + {b}": 4,
    "{a} * {b} + 1": 2,
    "tl.where({a} < {b}, {a} + 7, {b})": 3,
    "tl.maximum({a}, {b}) - ({a} & 15)": 2,
    "({a} & 65535) % 251 + {b}": 1,
    "({a} & 65535) // (({b} & 63) + 1)": 1,
}
# One entry of each is drawn, so a repeated entry is more likely.
_EXTRA_STEP_COUNTS = (0, 0, 0, 1, 1, 2, 3, 5, 10)
_EXTRA_LOAD_COUNTS = (0, 0, 0, 1, 1, 2)

_BROADCAST_SHARE = 0.4
"""The share of extra loads that run along one axis only, as a bias does."""
_RANDOM_NUMBERS_SHARE = 0.05
"""The share of values that also take in Triton's own random numbers, as dropout does."""


def chain(draft: Draft, values: Sequence[str]) -> str:
    """Write steps that combine all the values, and maybe a few more steps. Return the last result."""
    steps = _FLOAT_STEPS if draft.is_float else _INTEGER_STEPS
    result, *unused_values = values
    known_values = list(values)
    step_count = len(unused_values) + draft.rng.choice(_EXTRA_STEP_COUNTS)
    for _ in range(step_count):
        step = weighted_choice(draft.rng, steps)
        operand = unused_values.pop() if unused_values else draft.rng.choice(known_values)
        result = draft.let(step.format(a=result, b=operand))
        known_values.append(result)
    return result


def value_over(draft: Draft, *input_axes: Axes) -> str:
    """Load one tensor over each group of axes, and maybe a few more, and return a value that combines all."""
    extra_count = draft.rng.choice(_EXTRA_LOAD_COUNTS)
    extra_axes = [draft.rng.choice(input_axes) for _ in range(extra_count)]
    loaded_axes = list(input_axes)
    for axes in extra_axes:
        if draft.chance(_BROADCAST_SHARE):
            loaded_axes.append([draft.rng.choice(axes)])
        else:
            loaded_axes.append(axes)

    values = []
    for axes in loaded_axes:
        values += load(draft, axes)
    if draft.chance(_RANDOM_NUMBERS_SHARE):
        function = "rand" if draft.is_float else "randint"
        values.append(draft.let(f"tl.{function}(7, {dense_offset(input_axes[0])}).to(tl.{draft.domain})"))
    return chain(draft, values)

"""Random chains of arithmetic. Floats stay small, and no step jumps, so that every tiling agrees."""

from collections.abc import Sequence

from collectors.generator.draft import Draft, position
from collectors.generator.memory import load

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


def chain(draft: Draft, values: Sequence[str]) -> str:
    """One value that depends on all of these."""
    steps = _FLOAT_STEPS if draft.is_float else _INTEGER_STEPS
    (result, *operands), known = values, list(values)
    for _ in range(len(operands) + draft.rng.choice((0, 0, 0, 1, 1, 2, 3, 5, 10))):
        [step] = draft.rng.choices(list(steps), list(steps.values()))
        result = draft.let(step.format(a=result, b=operands.pop() if operands else draft.rng.choice(known)))
        known.append(result)
    return result


def value_over(draft: Draft, *spans: Sequence[str]) -> str:
    """Loads a tensor over each span of axes and a few over parts of them, and combines them all."""
    extra = [draft.rng.choice(spans) for _ in range(draft.rng.choice((0, 0, 0, 1, 1, 2)))]
    parts = [[draft.rng.choice(span)] if draft.chance(0.4) else span for span in extra]
    values = [value for span in (*spans, *parts) for value in load(draft, span)]
    if draft.chance(0.05):
        function = "rand" if draft.is_float else "randint"
        values.append(draft.let(f"tl.{function}(7, {position(spans[0])}).to(tl.{draft.domain})"))
    return chain(draft, values)

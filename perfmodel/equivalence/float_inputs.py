"""Chooses floats, and integers that are only computed with, that tell tilings apart.

Two analytic functions that agree on random positive data agree everywhere. Other data are needed only where
a kernel is piecewise, as a maximum is, and where a sum or a product within a tile may overflow.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

import numpy as np

from perfmodel.analysis.floats import as_floats
from perfmodel.emulation.fills import PLAIN_FLOATS, RANDOM_BITS, Fill, Pattern
from perfmodel.equivalence.emulated import EmulatedLaunch, Trace, overrun_beyond
from perfmodel.equivalence.inputs import BufferUse, DataUses, Inputs

NEGATIVE_FLOATS = Fill(Pattern.UNIFORM, -4.0, -0.05)
MAX_THRESHOLD = 1e6
LARGEST_POWER = 15.9
SMALLEST_POWER = -24.0
"""Floats are scaled between these powers of two, which fp16 can hold."""
POWER_RESOLUTION = 0.12
SAFETY_POWER = 0.25
"""How far inside its limit the baseline is kept, so that rounding does not decide."""
BACKGROUND_SCALES = (1.0, -(2.0**-7), 2.0**-7, -1.0)
"""The other buffers hold the first of these that is legal."""


def ordinary_inputs(uses: DataUses, stand_ins: Mapping[str, Fill]) -> Inputs:
    """Return random positive floats, random bits in packed integers, and ordinary run-time floats."""
    fills = {use.name: _random_bits(use) for use in uses.payload_integers}
    fills |= {use.name: PLAIN_FLOATS for use in uses.floats}
    return Inputs(scalars=uses.free_scalars).with_fills({**fills, **stand_ins})


def piecewise_inputs(uses: DataUses, ordinary: Inputs) -> Iterator[Inputs]:
    """Yield negative data, and then data with many ties that cross the kernel's thresholds."""
    if not (uses.is_piecewise or uses.payload_integers):
        return
    fills = {use.name: NEGATIVE_FLOATS for use in uses.floats}
    fills |= {use.name: Fill.constant(_largest_integer(use)) for use in uses.payload_integers}
    kinds = ["negative floats"] if uses.floats else []
    kinds += ["the largest integers"] if uses.payload_integers else []
    yield replace(ordinary, scalars=()).with_fills(fills, f"with {' and '.join(kinds)}")

    thresholds = [abs(value) for value in uses.thresholds if abs(value) <= MAX_THRESHOLD]
    span = 2 * max([1.0, *thresholds])
    fills = {use.name: Fill(Pattern.TIED, -span, span) for use in uses.floats}
    fills |= {
        use.name: Fill(Pattern.SCATTERED, 0, min(7, _largest_integer(use)), use.specials)
        for use in uses.payload_integers
    }
    yield ordinary.with_fills(fills, f"with many equal values between {-span:g} and {span:g}")


def masked_inputs(launch: EmulatedLaunch, ordinary: Inputs) -> Iterator[Inputs]:
    """Yield logits that are nearly all minus infinity, if the baseline survives them.

    An online softmax gives NaN if its first tile has no finite logit. One tile for the whole row does not.
    """
    for use in launch.uses.floats:
        if use.normalised:
            fill = replace(PLAIN_FLOATS, pattern=Pattern.MASKED)
            inputs = ordinary.with_fills({use.name: fill}, f"with most of `{use.name}` at -inf")
            if not any(np.isnan(values).any() for values in _written_floats(_first_seed(launch, inputs))):
                yield inputs


def is_legal_on_cpu(launch: EmulatedLaunch, ordinary: Inputs, inputs: Inputs) -> bool:
    """Return whether a launch's first program stays finite, and as far in bounds as on ordinary data."""
    tolerated = _first_seed(launch, ordinary).memory.overrun_bytes
    trace = _first_seed(launch, inputs)
    finite = all(np.isfinite(values).all() for values in _written_floats(trace))
    return trace.finished and finite and not overrun_beyond(trace.memory.overrun_bytes, tolerated)


def legal_background(uses: DataUses, ordinary: Inputs, is_legal: Callable[[Inputs], bool]) -> Inputs | None:
    """Return floats on which the baseline stays finite at their own widths, if any of those tried do."""
    bounded = replace(ordinary, bounds_floats=True)
    backgrounds = (
        bounded.with_fills({use.name: _near(scale) for use in uses.floats}, f"with floats near {scale:g}")
        for scale in BACKGROUND_SCALES
    )
    return next(filter(is_legal, backgrounds), None)


def extreme_inputs(background: Inputs, name: str, is_legal: Callable[[Inputs], bool]) -> list[Inputs]:
    """Return one buffer scaled up with either sign, and down, as far as is legal for the baseline."""

    def scaled(sign: int, power: float) -> Inputs:
        scale = sign * 2.0**power
        return background.with_fills({name: _near(scale)}, f"with `{name}` near {scale:.3g}")

    start = math.log2(abs(dict(background.fills)[name].high))
    extremes = []
    for sign, end in ((1, LARGEST_POWER), (-1, LARGEST_POWER), (1, SMALLEST_POWER)):
        power = _furthest(lambda power: is_legal(scaled(sign, power)), start, end)  # noqa: B023
        if power is not None:
            extremes.append(replace(scaled(sign, power), underflows=end == SMALLEST_POWER))
    return extremes


def _furthest(is_legal: Callable[[float], bool], start: float, end: float) -> float | None:
    """Bisect for the legal power that lies furthest from `start` towards `end`."""
    if is_legal(end):
        margin = 0.0 if is_legal(end + math.copysign(SAFETY_POWER, end - start)) else SAFETY_POWER
        return end - math.copysign(margin, end - start)
    if not is_legal(start):
        return None
    legal = start
    illegal = end
    while abs(illegal - legal) > POWER_RESOLUTION:
        middle = (legal + illegal) / 2
        if is_legal(middle):
            legal = middle
        else:
            illegal = middle
    return legal - math.copysign(SAFETY_POWER, end - start)


def _near(scale: float) -> Fill:
    """Return floats of one sign and nearly one size, on which every program overflows at the same scale."""
    return Fill(Pattern.UNIFORM, 0.9 * scale, scale)


def _first_seed(launch: EmulatedLaunch, inputs: Inputs) -> Trace:
    return launch.run(launch.survey(inputs).seeds[:1], inputs)


def _written_floats(trace: Trace) -> list[np.ndarray]:
    return [as_floats(log.final().values) for log in trace.memory.writes.values() if log.is_float]


def _random_bits(use: BufferUse) -> Fill:
    return Fill(Pattern.SCATTERED, 0, 1) if use.bits == 1 else RANDOM_BITS


def _largest_integer(use: BufferUse) -> int:
    return int(max(1, 2 ** (use.bits - 1) - 1))

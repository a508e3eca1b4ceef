"""Chooses the floats on which a candidate configuration is compared with the baseline, which is trusted.

It also chooses the payload integers: those that are only computed with, such as packed weights. Lengths and
indices are chosen in `integer_inputs.py`. An input is made of fills, which are recipes for buffers' contents.

Two analytic functions that agree on random positive data agree everywhere, so one ordinary input settles most
kernels. Other data are needed only where a kernel is piecewise, as a maximum is, and where a sum or a product
within a tile may overflow. An input counts only if it is legal: the baseline must stay finite and in bounds.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from perfmodel.analysis.floats import as_floats
from perfmodel.emulation.fills import PLAIN_FLOATS, RANDOM_BITS, Fill, Pattern
from perfmodel.equivalence.emulated import EmulatedLaunch, Trace, overrun_beyond
from perfmodel.equivalence.inputs import BufferUse, DataUses, Inputs

NEGATIVE_FLOATS = Fill(Pattern.UNIFORM, low=-4.0, high=-0.05)
MAX_THRESHOLD = 1e6
"""Data are not made to cross a threshold that is larger than this."""
MAX_TIED_INTEGER = 7
"""Integers from 0 to this make an input with many ties."""

LARGEST_POWER = 15.9
SMALLEST_POWER = -24.0
"""Floats are scaled between these powers of two, which fp16 can hold."""
POWER_RESOLUTION = 0.12
"""The bisection for the limit of a buffer's scale stops at this width, in powers of two."""
SAFETY_POWER = 0.25
"""How far inside its limit the baseline is kept, in powers of two, so that rounding does not decide."""
BACKGROUND_SCALES = (1.0, -(2.0**-7), 2.0**-7, -1.0)
"""While one buffer is pushed to an extreme, the others hold floats near the first of these that is legal."""

IsLegal = Callable[[Inputs], bool]


def ordinary_inputs(uses: DataUses, stand_ins: Mapping[str, Fill]) -> Inputs:
    """Return random positive floats, random bits in payload integers, and ordinary scalar arguments.

    `stand_ins` are the fills for lengths and indices whose real contents are not known.
    """
    fills = {use.name: _random_bits(use) for use in uses.payload_integers}
    fills |= {use.name: PLAIN_FLOATS for use in uses.floats}
    fills |= stand_ins
    return Inputs(scalars=uses.free_scalars).with_fills(fills)


def piecewise_inputs(uses: DataUses, ordinary: Inputs) -> list[Inputs]:
    """Return an input with negative data and one with many ties, or none if neither could matter."""
    if not (uses.is_piecewise or uses.payload_integers):
        return []
    return [_negative_input(uses, ordinary), _tied_input(uses, ordinary)]


def _negative_input(uses: DataUses, ordinary: Inputs) -> Inputs:
    """Return negative floats and the largest payload integers, with the script's own scalar arguments."""
    fills = {use.name: NEGATIVE_FLOATS for use in uses.floats}
    fills |= {use.name: Fill.constant(_largest_integer(use)) for use in uses.payload_integers}
    phrases = []
    if uses.floats:
        phrases.append("negative floats")
    if uses.payload_integers:
        phrases.append("the largest integers")
    return replace(ordinary, scalars=()).with_fills(fills, f"with {' and '.join(phrases)}")


def _tied_input(uses: DataUses, ordinary: Inputs) -> Inputs:
    """Return data with few distinct values, which lie on both sides of the kernel's thresholds."""
    thresholds = [abs(value) for value in uses.thresholds if abs(value) <= MAX_THRESHOLD]
    span = 2 * max([1.0, *thresholds])
    fills = {use.name: Fill(Pattern.TIED, low=-span, high=span) for use in uses.floats}
    for use in uses.payload_integers:
        high = min(MAX_TIED_INTEGER, _largest_integer(use))
        fills[use.name] = Fill(Pattern.SCATTERED, low=0, high=high, specials=use.specials)
    return ordinary.with_fills(fills, f"with many equal values between {-span:g} and {span:g}")


def masked_inputs(baseline: EmulatedLaunch, ordinary: Inputs) -> Iterator[Inputs]:
    """Yield an input for each buffer of logits, with nearly all at -inf, if the baseline gives no NaN.

    An online softmax gives NaN if its first tile has no finite logit. One tile for the whole row does not.
    """
    for use in baseline.uses.floats:
        if not use.normalised:
            continue
        fill = replace(PLAIN_FLOATS, pattern=Pattern.MASKED)
        inputs = ordinary.with_fills({use.name: fill}, f"with most of `{use.name}` at -inf")
        trace = _run_first_seed(baseline, inputs)
        if not any(np.isnan(values).any() for values in _written_floats(trace)):
            yield inputs


def is_legal_on_cpu(launch: EmulatedLaunch, ordinary: Inputs, inputs: Inputs) -> bool:
    """Return whether one program of a launch stays finite, and as far in bounds as on ordinary data."""
    tolerated_bytes = _run_first_seed(launch, ordinary).memory.overrun_bytes
    trace = _run_first_seed(launch, inputs)
    is_finite = all(np.isfinite(values).all() for values in _written_floats(trace))
    return trace.finished and is_finite and not overrun_beyond(trace.memory.overrun_bytes, tolerated_bytes)


def legal_background(uses: DataUses, ordinary: Inputs, is_legal: IsLegal) -> Inputs | None:
    """Return an input that stays legal when floats overflow at their own widths, or None if none tried does.

    It is the background against which `extreme_inputs` scales one buffer at a time.
    """
    bounded = replace(ordinary, bounds_floats=True)
    for scale in BACKGROUND_SCALES:
        fills = {use.name: _floats_near(scale) for use in uses.floats}
        background = bounded.with_fills(fills, f"with floats near {scale:g}")
        if is_legal(background):
            return background
    return None


def extreme_inputs(background: Inputs, name: str, is_legal: IsLegal) -> list[Inputs]:
    """Return inputs in which one buffer is as large, as negative and as small as is legal."""

    def scaled(sign: int, power: float) -> Inputs:
        scale = sign * 2.0**power
        return background.with_fills({name: _floats_near(scale)}, f"with `{name}` near {scale:.3g}")

    def is_legal_power(sign: int, power: float) -> bool:
        return is_legal(scaled(sign, power))

    background_power = math.log2(abs(dict(background.fills)[name].high))
    extremes = []
    for sign, end_power in ((1, LARGEST_POWER), (-1, LARGEST_POWER), (1, SMALLEST_POWER)):
        power = _furthest_legal_power(partial(is_legal_power, sign), background_power, end_power)
        if power is not None:
            extremes.append(replace(scaled(sign, power), underflows=end_power == SMALLEST_POWER))
    return extremes


def _furthest_legal_power(is_legal: Callable[[float], bool], start: float, end: float) -> float | None:
    """Bisect for the legal power that lies furthest from `start` towards `end`, less a safety margin.

    Return None if neither `start` nor `end` is legal.
    """
    margin = math.copysign(SAFETY_POWER, end - start)
    if is_legal(end):
        return end if is_legal(end + margin) else end - margin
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
    return legal - margin


def _floats_near(scale: float) -> Fill:
    """Return floats of one sign and nearly one size, on which every program overflows at the same scale."""
    return Fill(Pattern.UNIFORM, low=0.9 * scale, high=scale)


def _run_first_seed(launch: EmulatedLaunch, inputs: Inputs) -> Trace:
    """Run only the grid's most telling program."""
    return launch.run(launch.survey(inputs).seeds[:1], inputs)


def _written_floats(trace: Trace) -> list[NDArray[np.float64]]:
    return [as_floats(log.final().values) for log in trace.memory.writes.values() if log.is_float]


def _random_bits(use: BufferUse) -> Fill:
    if use.bits == 1:
        return Fill(Pattern.SCATTERED, low=0, high=1)
    return RANDOM_BITS


def _largest_integer(use: BufferUse) -> int:
    """Return the largest signed integer that an element can hold, or 1 for a boolean."""
    return int(max(1, 2 ** (use.bits - 1) - 1))

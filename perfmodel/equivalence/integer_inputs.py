"""Chooses lengths and indices that tell tilings apart, and on which the baseline stays in bounds.

A script is often tuned on short lengths and tables that are blank or in order. Here each buffer of integers
that steers the kernel is pushed, by bisection, to the largest value that is legal and still has an effect.
"""

import bisect
from collections.abc import Callable, Mapping
from functools import cache
from itertools import pairwise

from perfmodel.emulation.fills import Fill, Pattern
from perfmodel.equivalence.emulated import ALLOWANCE, EmulatedLaunch, Reach, overrun_beyond
from perfmodel.equivalence.inputs import BufferUse, Inputs

MAX_POWER = 24
PROGRAM_ALLOWANCE = ALLOWANCE // 16
"""A length is pushed no further than makes one program cost this much."""
FEW_VALUES = 3
MAX_PATH_INPUTS = 4

Fills = Mapping[str, Fill]


class IntegerInputs:
    """The telling inputs of one baseline."""

    def __init__(self, launch: EmulatedLaunch) -> None:
        self._launch = launch
        self._reach: Callable[[Inputs], Reach] = cache(launch.reach)
        uses = launch.uses.steering_integers
        self._lengths = [use for use in uses if not use.addresses]
        self._indices = [use for use in uses if not use.limits]
        mixed = [use for use in uses if use.addresses and use.limits]
        self._offsets = [use for use in mixed if use.load_sites > 1]
        """Read twice, as the start and the end of a sequence are."""
        self._positions = [use for use in mixed if use.load_sites == 1]
        self._contents = {buffer.name: buffer.contents for buffer in launch.buffers}
        self._blank = {use.name: Fill.constant(0) for use in uses if self._contents[use.name] is None}
        self._captured = self._reach(Inputs().with_fills(self._blank)) if uses else Reach({}, (), 0)

    def stand_ins(self) -> Fills:
        """Return legal contents for the buffers whose real contents are not known."""
        if not self._blank:
            return {}
        ragged = self._ragged(self._largest())
        fills = {name: ragged.get(name, blank) for name, blank in self._blank.items()}
        return fills if self._is_legal(fills) else self._blank

    def telling(self) -> list[tuple[Fills, str]]:
        """Return sets of fills, each with a description for the user."""
        if not self._launch.uses.steering_integers:
            return []
        largest = self._largest()
        ragged = self._ragged(largest)
        shuffled = {use.name: ragged[use.name] for use in self._indices if use.name in ragged}
        choices = [
            largest | shuffled,
            ragged,
            self._marked(ragged),
            self._repeated(largest),
            self._first_only(largest),
            *self._on_other_paths(largest, shuffled),
        ]
        legal = [{**self._blank, **fills} for fills in choices if fills and self._is_legal(fills)]
        if not legal and self._is_legal(shuffled):
            legal = [self._blank | shuffled]
        distinct = {tuple(sorted(fills.items())): fills for fills in legal}
        return [(fills, _describe(fills)) for fills in distinct.values()]

    def without_races(self) -> list[tuple[Fills, str]]:
        """Like `telling`, for a GPU, which cannot tell a race in the baseline from a fault in the candidate.

        A buffer that places writes keeps the script's values, unless its fill has no value twice.
        """
        scatters = {use.name: use for use in self._launch.uses.steering_integers if use.places_writes}
        choices = []
        for fills, _ in self.telling():
            kept = {
                name: fill
                for name, fill in fills.items()
                if name not in scatters or self._keeps_writes_apart(scatters[name], fill)
            }
            choices += [kept] if kept and kept not in choices and self._is_legal(kept) else []
        return [(fills, _describe(fills)) for fills in choices]

    def _keeps_writes_apart(self, use: BufferUse, fill: Fill) -> bool:
        if fill.pattern != Pattern.SCATTERED:
            return use in self._offsets
        size_bytes = next(buffer.size_bytes for buffer in self._launch.buffers if buffer.name == use.name)
        distinct = fill.high - fill.low + 1 >= size_bytes // max(1, use.bits // 8)
        return distinct and not fill.specials and use not in self._offsets

    def _largest(self) -> dict[str, Fill]:
        """Push the lengths while every index is 0, and then the indices as far as those lengths allow."""
        fills = self._zero_indices()
        for use in (*self._offsets, *self._lengths, *self._positions):
            fills |= self._pushed(use, fills)
        for use in self._indices:
            fills |= self._pushed(use, fills)
        return fills

    def _zero_indices(self) -> dict[str, Fill]:
        fills = {use.name: Fill.constant(0) for use in self._indices}
        return fills if self._is_legal(fills) else {}

    def _pushed(self, use: BufferUse, others: Fills) -> Fills:
        """Return the buffer's fill at its largest useful value, or nothing if no value is legal."""

        def fills_at(value: int) -> Fills:
            return {**others, use.name: self._stepped(use, value)}

        def response(value: int) -> tuple[float, ...]:
            return self._reach(Inputs().with_fills({**self._blank, **fills_at(value)})).response

        top = 1 if use.bits == 1 else 2 ** min(use.bits - 1, MAX_POWER) - 1
        value = _last_true(
            lambda value: self._is_legal(fills_at(value)), top, use.limits or use.places_writes
        )
        if use.limits and value and response(value - 1) == response(value):
            saturated = response(value)
            below = _last_true(lambda value: response(value) != saturated, value, exact=True)
            # A value that also chooses lanes still has an effect once the accesses have stopped changing.
            longest_row = max(buffer.row_elements for buffer in self._launch.buffers) if use.selects else 0
            value = max(below + (response(below) != saturated), min(value, longest_row))
        return {use.name: fills_at(value)[use.name]} if self._is_legal(fills_at(value)) else {}

    def _ragged(self, largest: Fills) -> dict[str, Fill]:
        """Spread each buffer's values over its legal range."""
        fills = {}
        for use in self._launch.uses.steering_integers:
            if use.name not in largest:
                continue
            high = largest[use.name].high
            if use in self._offsets:
                fills[use.name] = Fill(Pattern.RISING, 0, max(high, self._captured_maximum(use)))
            else:
                low = 0 if self._is_legal({**largest, use.name: Fill.constant(0)}) else min(1, high)
                fills[use.name] = Fill(Pattern.SCATTERED, low, high)
        return fills

    def _marked(self, ragged: Fills) -> Fills:
        """Mix in the values that the kernel tests for, such as -1 for padding, and shuffle the offsets."""
        fills = dict(ragged)
        for use in self._launch.uses.steering_integers:
            if use.name in ragged:
                legal = (
                    one for one in use.specials if self._is_legal({**ragged, use.name: Fill.constant(one)})
                )
                spread = ragged[use.name]
                marked = fills | {use.name: Fill(Pattern.SCATTERED, spread.low, spread.high, tuple(legal))}
                fills = marked if self._is_legal(marked) else fills
        return fills

    def _repeated(self, largest: Fills) -> Fills:
        """Make the indices of writes repeat, which only some tilings of a scatter survive."""
        scatters = [use for use in (*self._indices, *self._positions) if use.places_writes]
        return {
            use.name: Fill(Pattern.SCATTERED, 0, min(FEW_VALUES, largest[use.name].high))
            for use in scatters
            if use.name in largest
        }

    def _on_other_paths(self, largest: Fills, shuffled: Fills) -> list[Fills]:
        """Return lengths at the ends of each other path through branches such as `length <= 128`."""
        choices: list[Fills] = []
        for use in (*self._lengths, *self._offsets, *self._positions):
            if use.name in largest and self._launch.uses.data_branches:
                fills = (self._stepped(use, value) for value in self._path_ends(use, largest))
                choices += [{**largest, **shuffled, use.name: fill} for fill in fills]
        return choices[:MAX_PATH_INPUTS]

    def _path_ends(self, use: BufferUse, largest: Fills) -> list[int]:
        def path(value: int) -> tuple[bool, ...]:
            fills = {**self._blank, **largest, use.name: self._stepped(use, value)}
            return self._reach(Inputs().with_fills(fills)).path

        top = int(largest[use.name].high)
        powers = [2**power for power in range(top.bit_length())]
        odd = sorted({min(top - 1 + top % 2, 2 * power - 1) for power in powers})
        ends = []
        for low, high in pairwise(odd):
            if path(low) != path(high):
                last = low + _last_true(lambda more: path(low + more) == path(low), high - low, exact=True)  # noqa: B023
                ends += [last, last + 1]
        seen = set(map(path, odd))
        for value in (3 * power for power in powers if 3 * power <= top):
            ends += [] if path(value) in seen else [value]
            seen.add(path(value))
        return [value for value in dict.fromkeys(ends[::-1]) if value != top]

    def _stepped(self, use: BufferUse, value: int) -> Fill:
        """Return the fill that makes a buffer's first length, or all its values, `value`."""
        return Fill(Pattern.STEP, 0 if use in self._offsets else value, value)

    def _first_only(self, largest: Fills) -> Fills:
        """Make the first sequence as long as it can be, where long ones that all start at 0 would race."""
        if not (self._lengths and any(use.places_writes for use in self._indices)):
            return {}
        lengths = [use.name for use in self._lengths if use.name in largest]
        return self._zero_indices() | {name: Fill(Pattern.STEP, largest[name].high, 0) for name in lengths}

    def _is_legal(self, fills: Fills) -> bool:
        reach = self._reach(Inputs().with_fills({**self._blank, **fills}))
        affordable = reach.cost <= max(PROGRAM_ALLOWANCE, 2 * self._captured.cost)
        return affordable and not overrun_beyond(reach.overrun_bytes, self._captured.overrun_bytes)

    def _captured_maximum(self, use: BufferUse) -> int:
        contents = self._contents[use.name]
        if contents is None:
            return 0
        element_bytes = max(1, use.bits // 8)
        whole_bytes = len(contents) // element_bytes * element_bytes
        return int(contents[:whole_bytes].view(f"i{element_bytes}").max(initial=0))


def _last_true(holds: Callable[[int], bool], top: int, exact: bool) -> int:
    """Return the largest value up to `top` for which `holds`, given that it then stays false, or else 0.

    Unless `exact`, only values that are one less than a power of two are tried.
    """
    steps = [min(top, 2**power - 1) for power in range(1, top.bit_length() + 1)]
    passed = bisect.bisect(steps, False, key=lambda value: not holds(value))
    low = steps[passed - 1] if passed else 0
    if not exact or passed == len(steps):
        return low
    if not holds(low + 1):
        return low
    if not holds(low + 2):  # The limit is often a power of two.
        return low + 1
    return low + bisect.bisect(range(low + 1, steps[passed]), False, key=lambda value: not holds(value))


def _describe(fills: Fills) -> str:
    def phrase(name: str, fill: Fill) -> str:
        if fill.pattern == Pattern.RISING:
            return f"`{name}` rising unevenly to {fill.high}"
        if fill.pattern == Pattern.SCATTERED:
            specials = "".join(f" or {value}" for value in fill.specials)
            return f"`{name}` shuffled from {fill.low} to {fill.high}{specials}"
        if fill.low == fill.high:
            return f"`{name}` at {fill.high}"
        return f"`{name}` at {fill.low}, {fill.high}, {fill.high}, ..."

    return "with " + " and ".join(phrase(name, fill) for name, fill in fills.items())

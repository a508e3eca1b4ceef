"""Chooses the lengths and indices on which a candidate configuration is compared with the baseline.

The baseline is the script's own configuration, which is trusted. A script is often tuned on short lengths,
and on tables that are blank or in order, and these hide a block that is too small or a tile that leaves its
page. So each buffer of integers that steers the kernel's addresses or control flow is pushed, by bisection,
to the largest value that is legal and still has an effect. Shuffled and uneven contents are derived from that
value.

Contents are given as fills, which are recipes for made-up data. Fills are legal if the baseline goes no
further outside its buffers on them than on the script's data, and does not take too long. That is judged by
following addresses alone, which is cheap.

A buffer has one of four roles, by what its values reach:

| role | the values reach | example |
|---|---|---|
| lengths | masks, branches or loop bounds | the length of each sequence |
| indices | addresses | a table of pages |
| offsets | both, and the kernel loads from the buffer twice | where each sequence starts and ends |
| positions | both, and the kernel loads from the buffer once | a token's slot, or -1 for padding |
"""

import bisect
from collections.abc import Callable, Mapping
from functools import cache
from itertools import pairwise

from perfmodel.emulation.fills import Fill, Pattern
from perfmodel.equivalence.emulated import ALLOWANCE, EmulatedLaunch, Reach, overrun_beyond
from perfmodel.equivalence.inputs import BufferUse, Inputs

MAX_VALUE_BITS = 24
"""No buffer is pushed to a value with more bits than this."""
PROGRAM_ALLOWANCE = ALLOWANCE // 16
"""A length is pushed no further than makes one program compute this many elements."""
MAX_REPEATED_INDEX = 3
"""Indices from 0 to this make writes collide."""
MAX_PATH_INPUTS = 4
"""The most inputs that are added to reach other sides of branches on lengths."""

Fills = Mapping[str, Fill]
"""Fills by the name of their buffer."""


class IntegerInputs:
    """A chooser of lengths and indices for one baseline."""

    def __init__(self, baseline: EmulatedLaunch) -> None:
        self._baseline = baseline
        self._cached_reach: Callable[[Inputs], Reach] = cache(baseline.reach)
        self._buffers = {buffer.name: buffer for buffer in baseline.buffers}

        self._steering = baseline.uses.steering_integers
        self._lengths = [use for use in self._steering if not use.addresses]
        self._indices = [use for use in self._steering if not use.limits]
        with_both_roles = [use for use in self._steering if use.addresses and use.limits]
        self._offsets = [use for use in with_both_roles if use.load_sites > 1]
        self._positions = [use for use in with_both_roles if use.load_sites == 1]

        unknown_names = [use.name for use in self._steering if self._buffers[use.name].contents is None]
        self._zeros_for_unknown = {name: Fill.constant(0) for name in unknown_names}
        """Zeros for each buffer whose real contents are not known, as when another kernel computes them."""
        self._captured_reach = Reach(overrun_bytes={}, response=(), cost=0)
        """The baseline's accesses on the script's own data."""
        if self._steering:
            self._captured_reach = self._reach({})

    def stand_ins(self) -> Fills:
        """Return legal contents for the buffers whose real contents are not known: uneven ones, or zeros."""
        if not self._zeros_for_unknown:
            return {}
        ragged = self._ragged_fills(self._largest_fills())
        fills = {name: ragged.get(name, zeros) for name, zeros in self._zeros_for_unknown.items()}
        return fills if self._is_legal(fills) else self._zeros_for_unknown

    def telling(self) -> list[tuple[Fills, str]]:
        """Return the legal sets of fills that could tell configurations apart, each with a description."""
        if not self._steering:
            return []
        largest = self._largest_fills()
        ragged = self._ragged_fills(largest)
        shuffled_indices = {use.name: ragged[use.name] for use in self._indices if use.name in ragged}
        choices = [
            largest | shuffled_indices,
            ragged,
            self._with_special_values(ragged),
            self._with_colliding_writes(largest),
            self._with_one_long_sequence(largest),
            *self._on_other_paths(largest, shuffled_indices),
        ]
        legal_choices = [fills for fills in choices if fills and self._is_legal(fills)]
        if not legal_choices and self._is_legal(shuffled_indices):
            legal_choices = [shuffled_indices]

        distinct_choices = {}
        for fills in legal_choices:
            complete = {**self._zeros_for_unknown, **fills}
            distinct_choices[tuple(sorted(complete.items()))] = complete
        return [(fills, _describe(fills)) for fills in distinct_choices.values()]

    def without_races(self) -> list[tuple[Fills, str]]:
        """Return the telling fills for a GPU, where a race in the baseline looks like a wrong candidate.

        A buffer that decides where writes go keeps the script's values, unless its fill keeps the writes
        apart.
        """
        placing_writes = {use.name: use for use in self._steering if use.places_writes}
        choices = []
        for fills, _ in self.telling():
            safe_fills = {
                name: fill
                for name, fill in fills.items()
                if name not in placing_writes or self._keeps_writes_apart(placing_writes[name], fill)
            }
            if safe_fills and safe_fills not in choices and self._is_legal(safe_fills):
                choices.append(safe_fills)
        return [(fills, _describe(fills)) for fills in choices]

    def _keeps_writes_apart(self, use: BufferUse, fill: Fill) -> bool:
        """Return whether a fill gives offsets that are in order, or indices of which no two are equal."""
        if use in self._offsets:
            return fill.pattern != Pattern.SCATTERED
        if fill.pattern != Pattern.SCATTERED or fill.specials:
            return False
        size_bytes = next(buffer.size_bytes for buffer in self._baseline.buffers if buffer.name == use.name)
        return fill.high - fill.low + 1 >= size_bytes // _element_bytes(use)

    def _largest_fills(self) -> dict[str, Fill]:
        """Push the lengths while every index is 0, and then the indices as far as those lengths allow."""
        fills = self._zero_indices()
        for use in (*self._offsets, *self._lengths, *self._positions, *self._indices):
            if fill := self._largest_fill(use, fills):
                fills[use.name] = fill
        return fills

    def _zero_indices(self) -> dict[str, Fill]:
        """Return zeros for every buffer of indices, or no fills if that is not legal."""
        fills = {use.name: Fill.constant(0) for use in self._indices}
        return fills if self._is_legal(fills) else {}

    def _largest_fill(self, use: BufferUse, other_fills: Fills) -> Fill | None:
        """Return a buffer's fill at its largest useful value, or None if no value is legal."""

        def is_legal(value: int) -> bool:
            return self._is_legal(self._with_value(other_fills, use, value))

        type_limit = 1 if use.bits == 1 else 2 ** min(use.bits - 1, MAX_VALUE_BITS) - 1
        largest = _last_true(is_legal, type_limit, exact=use.limits or use.places_writes)
        if use.limits and largest:
            largest = self._smallest_value_with_full_effect(use, other_fills, largest)
        return self._fill_at(use, largest) if is_legal(largest) else None

    def _smallest_value_with_full_effect(self, use: BufferUse, other_fills: Fills, largest_legal: int) -> int:
        """Lower a length to where it stops changing the accesses, as it does when the kernel clamps it."""

        def response(value: int) -> tuple[float, ...]:
            return self._reach(self._with_value(other_fills, use, value)).response

        if response(largest_legal - 1) != response(largest_legal):
            return largest_legal
        full_response = response(largest_legal)
        smallest = _last_true(lambda value: response(value) != full_response, largest_legal, exact=True)
        if response(smallest) != full_response:
            smallest += 1
        if use.selects:  # A value that also chooses lanes has an effect after the accesses stop changing.
            longest_row = max(buffer.row_elements for buffer in self._baseline.buffers)
            return max(smallest, min(largest_legal, longest_row))
        return smallest

    def _ragged_fills(self, largest: Fills) -> dict[str, Fill]:
        """Spread each buffer's values over its legal range. Offsets rise, and all others are in no order."""
        fills = {}
        for use in self._steering:
            if use.name not in largest:
                continue
            high = largest[use.name].high
            if use in self._offsets:
                fills[use.name] = Fill(Pattern.RISING, low=0, high=max(high, self._captured_maximum(use)))
            else:
                zero_is_legal = self._is_legal({**largest, use.name: Fill.constant(0)})
                low = 0 if zero_is_legal else min(1, high)
                fills[use.name] = Fill(Pattern.SCATTERED, low=low, high=high)
        return fills

    def _with_special_values(self, ragged: Fills) -> Fills:
        """Mix in the values that the kernel tests for, such as -1 for padding, and shuffle the offsets."""
        fills = dict(ragged)
        for use in self._steering:
            if use.name not in ragged:
                continue
            legal_specials = tuple(
                value for value in use.specials if self._is_legal({**ragged, use.name: Fill.constant(value)})
            )
            spread = ragged[use.name]
            mixed = Fill(Pattern.SCATTERED, low=spread.low, high=spread.high, specials=legal_specials)
            if self._is_legal({**fills, use.name: mixed}):
                fills[use.name] = mixed
        return fills

    def _with_colliding_writes(self, largest: Fills) -> Fills:
        """Make the indices of writes repeat, which only some configurations of a scatter survive."""
        fills = {}
        for use in (*self._indices, *self._positions):
            if use.places_writes and use.name in largest:
                high = min(MAX_REPEATED_INDEX, largest[use.name].high)
                fills[use.name] = Fill(Pattern.SCATTERED, low=0, high=high)
        return fills

    def _with_one_long_sequence(self, largest: Fills) -> Fills:
        """Make the first sequence as long as it can be, and all others empty.

        This is for a kernel that writes at loaded indices, where long sequences that all start at 0 would
        race.
        """
        if not (self._lengths and any(use.places_writes for use in self._indices)):
            return {}
        fills = self._zero_indices()
        for use in self._lengths:
            if use.name in largest:
                fills[use.name] = Fill(Pattern.STEP, low=largest[use.name].high, high=0)
        return fills

    def _on_other_paths(self, largest: Fills, shuffled_indices: Fills) -> list[Fills]:
        """Return fills whose lengths take other paths than the largest do, as at `length <= 128`."""
        if not self._baseline.uses.data_branches:
            return []
        choices = []
        for use in (*self._lengths, *self._offsets, *self._positions):
            if use.name in largest:
                for value in self._values_on_other_paths(use, largest):
                    choices.append(self._with_value({**largest, **shuffled_indices}, use, value))
        return choices[:MAX_PATH_INPUTS]

    def _values_on_other_paths(self, use: BufferUse, largest: Fills) -> list[int]:
        """Return values of one buffer that lie on each side of each point where the kernel's path changes.

        A path is the set of the branches' sides that run. Thresholds are found by bisection between odd
        values, which no test such as `length % 32 == 0` can disturb. Three times each power of two is then
        tried, to find the paths behind such tests. The values that were found last are returned first.
        """

        def path(value: int) -> tuple[bool, ...]:
            return self._reach(self._with_value(largest, use, value)).path

        def last_on_same_path(low: int, high: int) -> int:
            return low + _last_true(lambda step: path(low + step) == path(low), high - low, exact=True)

        largest_value = int(largest[use.name].high)
        largest_odd = largest_value if largest_value % 2 else largest_value - 1
        powers_of_two = [2**exponent for exponent in range(largest_value.bit_length())]
        odd_values = sorted({min(largest_odd, 2 * power - 1) for power in powers_of_two})

        values = []
        for low, high in pairwise(odd_values):
            if path(low) != path(high):
                threshold = last_on_same_path(low, high)
                values += [threshold, threshold + 1]

        seen_paths = {path(value) for value in odd_values}
        for power in powers_of_two:
            multiple = 3 * power
            if multiple <= largest_value and path(multiple) not in seen_paths:
                values.append(multiple)
                seen_paths.add(path(multiple))
        return [value for value in dict.fromkeys(reversed(values)) if value != largest_value]

    def _fill_at(self, use: BufferUse, value: int) -> Fill:
        """Return a fill with `value` in every element. Offsets start at 0, so the first length is `value`."""
        first_value = 0 if use in self._offsets else value
        return Fill(Pattern.STEP, low=first_value, high=value)

    def _with_value(self, fills: Fills, use: BufferUse, value: int) -> Fills:
        return {**fills, use.name: self._fill_at(use, value)}

    def _reach(self, fills: Fills) -> Reach:
        """Follow the baseline's addresses, with these fills in place of the script's data."""
        return self._cached_reach(Inputs().with_fills({**self._zeros_for_unknown, **fills}))

    def _is_legal(self, fills: Fills) -> bool:
        reach = self._reach(fills)
        is_affordable = reach.cost <= max(PROGRAM_ALLOWANCE, 2 * self._captured_reach.cost)
        return is_affordable and not overrun_beyond(reach.overrun_bytes, self._captured_reach.overrun_bytes)

    def _captured_maximum(self, use: BufferUse) -> int:
        """Return the largest value that the script put in a buffer, or 0 if its contents are not known."""
        contents = self._buffers[use.name].contents
        if contents is None:
            return 0
        element_bytes = _element_bytes(use)
        whole_bytes = len(contents) // element_bytes * element_bytes
        return int(contents[:whole_bytes].view(f"i{element_bytes}").max(initial=0))


def _element_bytes(use: BufferUse) -> int:
    return max(1, use.bits // 8)


def _last_true(holds: Callable[[int], bool], limit: int, exact: bool) -> int:
    """Return the largest value from 1 to `limit` for which `holds` is true, or 0 if there is none.

    Once `holds` is false, it must stay false for all larger values. The first bisection tries only values
    that are one less than a power of two. If `exact`, a second one searches between two of those.
    """

    def fails(value: int) -> bool:
        return not holds(value)

    coarse_values = [min(limit, 2**exponent - 1) for exponent in range(1, limit.bit_length() + 1)]
    passing_count = bisect.bisect(coarse_values, False, key=fails)
    last_passing = coarse_values[passing_count - 1] if passing_count else 0
    if not exact or passing_count == len(coarse_values):
        return last_passing

    # The answer is often a power of two or one less, so these are tried first.
    if fails(last_passing + 1):
        return last_passing
    if fails(last_passing + 2):
        return last_passing + 1
    first_failing = coarse_values[passing_count]
    return last_passing + bisect.bisect(range(last_passing + 1, first_failing), False, key=fails)


def _describe(fills: Fills) -> str:
    """Describe some fills for the user, as in "with `lengths` at 4096"."""
    return "with " + " and ".join(_describe_fill(name, fill) for name, fill in fills.items())


def _describe_fill(name: str, fill: Fill) -> str:
    if fill.pattern == Pattern.RISING:
        return f"`{name}` rising unevenly to {fill.high}"
    if fill.pattern == Pattern.SCATTERED:
        specials = "".join(f" or {value}" for value in fill.specials)
        return f"`{name}` shuffled from {fill.low} to {fill.high}{specials}"
    if fill.low == fill.high:
        return f"`{name}` at {fill.high}"
    return f"`{name}` at {fill.low}, {fill.high}, {fill.high}, ..."

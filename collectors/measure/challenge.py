"""Compares a configuration with the baseline, the script's own, on the GPU and on made-up data.

A script is often tuned on blank tensors, or on outputs that already hold the answer. So every finalist also
runs with those refilled. One that the CPU could not settle runs on all the inputs of a `Challenge` too, which
were chosen from the kernel's code to tell configurations apart. An input counts only if it is legal: the
baseline must stay in bounds on it, and give finite results.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from collectors.measure.comparison import EXACT, MAX_NOISE, NOISE_MARGIN, Difference
from collectors.measure.guarded_copies import GuardedCopies
from collectors.measure.storage_copy import Contents, StorageCopy
from collectors.records.config import Config
from perfmodel.emulation.fills import PLAIN_FLOATS, Fill, Pattern
from perfmodel.equivalence.float_inputs import extreme_inputs, legal_background
from perfmodel.equivalence.inputs import SHUFFLED, Challenge, Inputs

PERIOD_ELEMENTS = 65521
"""Made-up data repeat after this many elements. It is prime, so that no tile lines up with it."""
MAX_UNREPEATED_ELEMENTS = 2**24
"""Made-up integers, which may have to rise or to be distinct, repeat only in a buffer larger than this."""
SAMPLE_ELEMENTS = 4099
FEW_VALUES = 8
MOSTLY_ZERO_SHARE = 0.9
"""A tensor is blank if a sample of it has only so few values, or more than this share of zeros."""

Run = Callable[[Config, Callable[[], None], bool], object]
"""Launches a configuration after a function has filled the tensors, with or without zero floats replaced."""


@dataclass(frozen=True)
class ChallengeOutcome:
    """A configuration's fault, if it has any, and whether it gave the baseline's bits throughout."""

    fault: str | None = None
    same_bits: bool = True


class Challenger:
    """Runs the configurations of one launch on made-up inputs."""

    def __init__(self, copies: GuardedCopies, run: Run) -> None:
        self.rehearsing: Inputs | None = None
        """The input on which the baseline is running. If it faults there, the input is to blame."""
        self._copies = {copy.name: copy for copy in copies.copies}
        self._outputs = copies.outputs
        self._hides_update = copies.hides_an_update
        self._run = run
        self._extremes: list[Inputs] | None = None

    def outcome(self, config: Config, challenge: Challenge) -> ChallengeOutcome:
        """Run the baseline and a configuration on each input, until one shows a fault."""
        same_bits = True
        for inputs in self._inputs(challenge):
            expected = self._baseline_results(inputs, challenge)
            if expected is None:
                continue
            self._launch(config, inputs, challenge)
            errors = {copy.name: copy.error_from(expected[copy.name]) for copy in self._outputs}
            same_bits &= all(error == EXACT for error in errors.values())
            if fault := self._fault(inputs, challenge, expected, errors):
                return ChallengeOutcome(
                    f"{fault} {inputs.description or 'with random data'}", same_bits=False
                )
        return ChallengeOutcome(same_bits=same_bits)

    def _inputs(self, challenge: Challenge) -> Iterator[Inputs]:
        """Yield the refilled tensors, the challenge's inputs, and then floats at the ends of their range."""
        for refilled in self._refilled_inputs(challenge):
            if refilled.fills and refilled.description not in challenge.illegal:
                yield refilled
        if not challenge.inputs:
            return
        yield from (inputs for inputs in challenge.inputs if inputs.description not in challenge.illegal)
        if self._extremes is None:
            self._extremes = self._extreme_inputs(challenge)
        yield from self._extremes

    def _extreme_inputs(self, challenge: Challenge) -> list[Inputs]:
        """Search, by running the baseline, for the largest legal values of the floats that could overflow."""

        def is_legal(inputs: Inputs) -> bool:
            is_allowed = inputs.description not in challenge.illegal
            return is_allowed and self._baseline_results(inputs, challenge) is not None

        names = [use.name for use in challenge.uses.floats if use.amplifiers and not use.addresses]
        background = legal_background(challenge.uses, challenge.inputs[0], is_legal) if names else None
        if not background:
            return []
        return [inputs for name in names for inputs in extreme_inputs(background, name, is_legal)]

    def _refilled_inputs(self, challenge: Challenge) -> Iterator[Inputs]:
        """Yield random floats for the tensors that are blank, and for those that are updated in place.

        If the script's data hide a whole update, as a layer's tiny scale does, any input may be the cause.
        """
        steering = {use.name for use in challenge.uses.floats if use.steers}
        choices = [self._uninformative]
        floats = [name for name, copy in self._copies.items() if _is_float_input(copy)]
        if self._hides_update and floats != self._uninformative:
            choices.append(floats)
        for choice in choices:
            names = [name for name in choice if name not in steering]
            described = ", ".join(f"`{name}`" for name in names)
            yield Inputs().with_fills(
                dict.fromkeys(names, PLAIN_FLOATS), f"with random floats in {described}"
            )

    @cached_property
    def _uninformative(self) -> list[str]:
        """The float inputs whose contents in the script may hide a fault."""
        return [
            name
            for name, copy in self._copies.items()
            if _is_float_input(copy) and (copy.is_output or _is_blank(copy))
        ]

    def _launch(self, config: Config, inputs: Inputs, challenge: Challenge, nudged: bool = False) -> None:
        def refill() -> None:
            for name, fill in inputs.fills:
                copy = self._copies.get(name)
                if copy and not copy.pure_output and fill.is_float == copy.dtype.is_floating_point:
                    _fill(copy, fill, salt=list(self._copies).index(name))
            if inputs.description == SHUFFLED:
                for name in challenge.shuffled:
                    _shuffle(self._copies[name])
            if nudged:
                for copy in self._copies.values():
                    _nudge(copy)

        self._run(config, refill, bool(inputs.scalars) or self._hides_update)

    def _baseline_results(self, inputs: Inputs, challenge: Challenge) -> dict[str, Contents] | None:
        """Run the baseline. Return its outputs by name, or None if the input is not legal."""
        self.rehearsing = inputs
        self._launch({}, inputs, challenge)
        self.rehearsing = None
        if self._overrun_copy() or any(map(_has_overflowed, self._outputs)):
            return None
        if not all(copy.can_keep_contents() for copy in self._outputs):
            return None
        return {copy.name: copy.contents() for copy in self._outputs}

    def _overrun_copy(self) -> StorageCopy | None:
        """Return the first copy whose guard zones the last launch has written into."""
        return next(
            (copy for copy in self._copies.values() if copy.guarded and not copy.guards_intact()), None
        )

    def _fault(
        self,
        inputs: Inputs,
        challenge: Challenge,
        expected: dict[str, Contents],
        errors: dict[str, Difference],
    ) -> str | None:
        """Say what is wrong with a candidate's results, beyond what rounding explains.

        Made-up data may be ill-conditioned. So an error counts only if it is well above what the baseline
        itself shows when its inputs change by one rounding step.
        """
        if overrun := self._overrun_copy():
            return f"writes outside `{overrun.name}`"
        if inputs.bounds_floats:  # Extreme values magnify rounding, so only finiteness is compared.
            return next((f"`{copy.name}` overflows" for copy in self._outputs if _has_overflowed(copy)), None)
        suspects = [copy for copy in self._outputs if not errors[copy.name].within(copy.bound)]
        if suspects:
            self._launch({}, inputs, challenge, nudged=True)
        for copy in suspects:
            noise = copy.error_from(expected[copy.name])
            widened_bound = copy.bound.at_least(noise, NOISE_MARGIN)
            if noise.overall <= MAX_NOISE and not errors[copy.name].within(widened_bound):
                return f"`{copy.name}` differs"
        return None


def find_hidden_outputs(copies: GuardedCopies, run: Run) -> None:
    """Run the baseline on random floats, and have each copy that it changes compared from now on.

    The script's data hide an output that holds the answer already, or whose update is scaled to nothing.
    """
    checksums = {}

    def refill() -> None:
        for salt, copy in enumerate(copies.copies):
            if _is_float_input(copy):
                _fill(copy, PLAIN_FLOATS, salt)
            copy.load()
            checksums[copy.name] = copy.checksum()

    run({}, refill, True)
    for copy in copies.copies:
        copy.must_compare |= copy.checksum() != checksums[copy.name]


def _is_float_input(copy: StorageCopy) -> bool:
    return copy.dtype.is_floating_point and not copy.pure_output


def _has_overflowed(copy: StorageCopy) -> bool:
    """Return whether an output was written with values that are not finite, unlike on the script's data."""
    return copy.dtype.is_floating_point and copy.has_overflowed()


def _is_blank(copy: StorageCopy) -> bool:
    """Return whether a tensor has too few distinct values to show where each of its elements goes."""
    values = copy.typed(copy.original)
    odd_stride = len(values) // SAMPLE_ELEMENTS | 1
    sample = values[::odd_stride].float()
    if len(sample) <= FEW_VALUES:
        return False
    return len(sample.unique()) <= FEW_VALUES or bool((sample == 0).float().mean() > MOSTLY_ZERO_SHARE)


def _fill(copy: StorageCopy, fill: Fill, salt: int) -> None:
    """Fill a copy. One period is computed on the CPU, and repeated on the GPU. `salt` sets copies apart."""
    target = copy.typed(copy.inputs)
    repeats = fill.is_float or fill.pattern == Pattern.BITS or len(target) > MAX_UNREPEATED_ELEMENTS
    count = min(len(target), PERIOD_ELEMENTS) if repeats else len(target)
    values = torch.from_numpy(fill.values(np.arange(count), len(target), len(target), salt))
    period = values.to(target.device).to(target.dtype)
    in_whole_periods = len(target) // max(1, count) * count
    target[:in_whole_periods].view(-1, max(1, count)).copy_(period)
    target[in_whole_periods:].copy_(period[: len(target) - in_whole_periods])


def _shuffle(copy: StorageCopy) -> None:
    target = copy.typed(copy.inputs)
    order = np.random.default_rng(0).permutation(len(target))
    target.copy_(target[torch.from_numpy(order).to(target.device)])


def _nudge(copy: StorageCopy) -> None:
    """Change every float by about one rounding step, and keep equal floats equal."""
    if copy.dtype.is_floating_point and copy.dtype.itemsize > 1 and not copy.pure_output:
        copy.typed(copy.inputs).mul_(1 + torch.finfo(copy.dtype).eps)

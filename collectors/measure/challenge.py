"""Compares a configuration with the script's own on the GPU, on other data than the script's.

A script is often tuned on blank tensors, or on outputs that already hold the answer. So every finalist also
runs with those refilled. One that the CPU could not settle runs on all the baseline's telling inputs too.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch

from collectors.measure.comparison import EXACT, NOISE_MARGIN, Difference, difference_between
from collectors.measure.guarded_copies import POISON, GuardedCopies, StorageCopy
from collectors.records.config import Config
from perfmodel.emulation.fills import PLAIN_FLOATS, Fill, Pattern
from perfmodel.equivalence.float_inputs import extreme_inputs, legal_background
from perfmodel.equivalence.inputs import SHUFFLED, Challenge, Inputs

PERIOD_ELEMENTS = 65521
"""Made-up data repeat after this many elements. It is prime, so that no tile lines up with it."""
SAMPLE_ELEMENTS = 4099
FEW_VALUES = 8
MAX_NOISE = 0.05
"""An input on which the baseline's own results move by more than this shows nothing."""

Run = Callable[[Config, Callable[[], None], bool], object]
"""Launches a configuration after a function has filled the tensors, with or without zero floats replaced."""


@dataclass(frozen=True)
class ChallengeOutcome:
    fault: str | None = None
    same_bits: bool = True


class Challenger:
    """Runs the configurations of one launch on made-up inputs."""

    def __init__(self, sandbox: GuardedCopies, run: Run) -> None:
        self._copies = {copy.name: copy for copy in sandbox.copies}
        self._outputs = [copy for copy in sandbox.copies if copy.expected is not None]
        self._run = run
        self._extremes: list[Inputs] | None = None
        self.rehearsing: Inputs | None = None
        """The input on which the baseline is running. If it faults there, the input is to blame."""

    def outcome(self, config: Config, challenge: Challenge) -> ChallengeOutcome:
        same_bits = True
        for inputs in self._inputs(challenge):
            if (wanted := self._baseline_results(inputs, challenge)) is None:
                continue
            self._launch(config, inputs, challenge)
            errors = {copy.name: _difference(copy, wanted[copy.name]) for copy in self._outputs}
            same_bits &= all(error == EXACT for error in errors.values())
            if fault := self._fault(inputs, challenge, wanted, errors):
                return ChallengeOutcome(
                    f"{fault} {inputs.description or 'with random data'}", same_bits=False
                )
        return ChallengeOutcome(same_bits=same_bits)

    def _inputs(self, challenge: Challenge) -> Iterator[Inputs]:
        refilled = self._refill(challenge)
        if refilled.fills and refilled.description not in challenge.illegal:
            yield refilled
        yield from (inputs for inputs in challenge.inputs if inputs.description not in challenge.illegal)
        if challenge.inputs and self._extremes is None:
            self._extremes = self._extreme_inputs(challenge)
        yield from (self._extremes or ()) if challenge.inputs else ()

    def _extreme_inputs(self, challenge: Challenge) -> list[Inputs]:
        def is_legal(inputs: Inputs) -> bool:
            allowed = inputs.description not in challenge.illegal
            return allowed and self._baseline_results(inputs, challenge) is not None

        names = [use.name for use in challenge.uses.floats if use.amplifiers and not use.addresses]
        background = legal_background(challenge.uses, challenge.inputs[0], is_legal) if names else None
        return [
            inputs for name in names if background for inputs in extreme_inputs(background, name, is_legal)
        ]

    def _refill(self, challenge: Challenge) -> Inputs:
        """Return random floats for the tensors that are blank, and for those that are updated in place."""
        steering = {use.name for use in challenge.uses.floats if use.steers}
        names = [name for name in self._uninformative if name not in steering]
        described = ", ".join(f"`{name}`" for name in names)
        return Inputs().with_fills(dict.fromkeys(names, PLAIN_FLOATS), f"with random floats in {described}")

    @cached_property
    def _uninformative(self) -> list[str]:
        floats = (
            copy for copy in self._copies.values() if copy.dtype.is_floating_point and not copy.pure_output
        )
        return [copy.name for copy in floats if copy.expected is not None or _is_blank(copy)]

    def _launch(self, config: Config, inputs: Inputs, challenge: Challenge, nudged: bool = False) -> None:
        def refill() -> None:
            for name, fill in inputs.fills:
                copy = self._copies.get(name)
                if copy and not copy.pure_output and fill.is_float == copy.dtype.is_floating_point:
                    _fill(copy, fill, salt=list(self._copies).index(name))
            for name in challenge.shuffled if inputs.description == SHUFFLED else ():
                _shuffle(self._copies[name])
            for copy in self._copies.values() if nudged else ():
                _nudge(copy)

        self._run(config, refill, bool(inputs.scalars))

    def _baseline_results(self, inputs: Inputs, challenge: Challenge) -> dict[str, Any] | None:
        """Run the script's own configuration. Return its outputs, or None if the input is not legal."""
        self.rehearsing = inputs
        self._launch({}, inputs, challenge)
        self.rehearsing = None
        in_bounds = all(copy.guards_intact() for copy in self._copies.values() if copy.guarded)
        if not in_bounds or any(map(_has_overflowed, self._outputs)):
            return None
        return {copy.name: copy.data.clone() for copy in self._outputs}

    def _fault(
        self, inputs: Inputs, challenge: Challenge, wanted: dict[str, Any], errors: dict[str, Difference]
    ) -> str | None:
        """Say what is wrong with a candidate's results, beyond what rounding explains."""
        for copy in self._copies.values():
            if copy.guarded and not copy.guards_intact():
                return f"writes outside `{copy.name}`"
        if inputs.bounds_floats:  # Extreme values magnify rounding, so only finiteness is compared.
            return next((f"`{copy.name}` overflows" for copy in self._outputs if _has_overflowed(copy)), None)
        wrong = [copy for copy in self._outputs if not errors[copy.name].within(copy.bound)]
        if wrong:
            self._launch({}, inputs, challenge, nudged=True)
        for copy in wrong:
            noise = _difference(copy, wanted[copy.name])
            if noise.overall <= MAX_NOISE and not errors[copy.name].within(
                copy.bound.at_least(noise, NOISE_MARGIN)
            ):
                return f"`{copy.name}` differs"
        return None


def _difference(copy: StorageCopy, wanted: Any) -> Difference:
    return difference_between(copy.typed(copy.data), copy.typed(wanted))


def _has_overflowed(copy: StorageCopy) -> bool:
    """Return whether an output was written with values that are not finite, unlike on the script's data."""
    if not copy.dtype.is_floating_point:
        return False
    lost = ~copy.typed(copy.data).float().isfinite() & copy.typed(copy.expected).float().isfinite()
    poisoned = (copy.data[: len(lost) * copy.dtype.itemsize].view(len(lost), -1) == POISON).all(dim=1)
    return bool((lost & ~poisoned).any())


def _is_blank(copy: StorageCopy) -> bool:
    """Return whether a tensor has too few distinct values to show where each of its elements goes."""
    values = copy.typed(copy.original)
    sample = values[:: len(values) // SAMPLE_ELEMENTS | 1].float()
    distinct = len(sample.unique())
    return len(sample) > FEW_VALUES and (distinct <= FEW_VALUES or bool((sample == 0).float().mean() > 0.9))


def _fill(copy: StorageCopy, fill: Fill, salt: int) -> None:
    target = copy.typed(copy.data)
    repeats = fill.is_float or fill.pattern == Pattern.BITS or len(target) > 2**24
    count = min(len(target), PERIOD_ELEMENTS) if repeats else len(target)
    values = torch.from_numpy(fill.values(np.arange(count), len(target), len(target), salt))
    period = values.to(target.device).to(target.dtype)
    whole = len(target) // max(1, count) * count
    target[:whole].view(-1, max(1, count)).copy_(period)
    target[whole:].copy_(period[: len(target) - whole])


def _shuffle(copy: StorageCopy) -> None:
    target = copy.typed(copy.data)
    order = np.random.default_rng(0).permutation(len(target))
    target.copy_(target[torch.from_numpy(order).to(target.device)])


def _nudge(copy: StorageCopy) -> None:
    """Change every float by about one rounding step, and keep equal floats equal."""
    if copy.dtype.is_floating_point and copy.dtype.itemsize > 1 and not copy.pure_output:
        copy.typed(copy.data).mul_(1 + torch.finfo(copy.dtype).eps)

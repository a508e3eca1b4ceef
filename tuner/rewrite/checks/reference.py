"""The original's results on one case, and the comparison of a rewrite's with them."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch

from collectors.backends.examiner import Examiner
from collectors.backends.host.call import HostCall
from collectors.backends.triton.call import TritonCall
from collectors.backends.triton.hooks import Handler, intercept_launches
from collectors.backends.triton.identity import key_of
from collectors.backends.triton.recording import record
from collectors.blame import foreign_code
from collectors.capture.extracted_call import Draw, allocate, fill
from collectors.measure.challenge import Challenger
from collectors.measure.guarded_copies import GuardedCopies
from collectors.records.config import Config
from collectors.records.extraction import CallArguments, Extraction
from collectors.records.script import Script
from collectors.runtime.arguments import outer_names, tensors_in
from collectors.runtime.torch_api import without_modes
from perfmodel.emulation.tensor_memory import OutOfBounds
from perfmodel.equivalence.inputs import Challenge
from tuner.rewrite.checks.guard import RewriteGuard

Function = Callable[..., Any]
_REWRITE = {"rewrite": True}
"""Stands for a rewrite where a configuration is expected. The original is the empty one."""
DRAWS = tuple(Draw(positive, shuffled) for shuffled in (True, False) for positive in (False, True))
"""The first on which the original gives finite and repeatable results is used."""


@dataclass(frozen=True)
class Original:
    extraction: Extraction
    function: Function
    roundings: tuple[str, ...]
    launcher: Callable[[GuardedCopies], Handler]
    """Makes what runs the launches of one call."""
    repeats: int
    """The further runs from which its own noise is learnt."""


class Reference:
    def __init__(self, original: Original, case: CallArguments) -> None:
        self._original, self.case, self.draw = original, case, DRAWS[0]
        self._values = allocate(case)
        self.sandbox = GuardedCopies(HostCall(original.function, self._values), None, original.roundings)
        self.arguments = list(self.sandbox.call.arguments.values())

    def choose_draw(self) -> str | None:
        """Return why nothing can be checked on this case, if so."""
        refusal = None
        for self.draw in DRAWS:
            if not (refusal := self.learn(self.draw)):
                break
        return refusal

    def learn(self, draw: Draw) -> str | None:
        """Put new values in the same memory, and run the original on them."""
        fill(self._values, self.case, self._original.extraction, draw)
        for learn in (self.sandbox.learn_reference, *[self.sandbox.learn_noise] * self._original.repeats):
            self.run(self._original.function)
            if refusal := learn():
                return refusal
        return None if self.is_finite() else "its results on random inputs are not finite"

    def is_finite(self) -> bool:
        return all(bool(tensor.float().isfinite().all()) for tensor in tensors_in(*self.arguments))

    def run(self, function: Function, refill: Callable[[], None] = lambda: None) -> str | None:
        """Call a function on restored tensors. Return what it did that a rewrite may not."""
        self.sandbox.reset()
        refill()
        tensors, launch = tensors_in(*self.arguments), self._original.launcher(self.sandbox)
        conduct = RewriteGuard(tensors, filter(self.sandbox.is_input, tensors))

        def on_launch(call: TritonCall, proceed: Callable[[], Any]) -> Any:
            conduct.note_use(tensors_in(*call.arguments.values()))
            return launch(call, proceed)

        intercept_launches(on_launch)
        try:
            with foreign_code, conduct:
                function(*self.arguments)
        finally:
            intercept_launches(lambda _, proceed: proceed())
        torch.cuda.synchronize()
        return conduct.fault

    def fault(self, function: Function) -> str | None:
        return self.run(function) or self.sandbox.fault()

    def fault_on_telling_inputs(self, function: Function) -> str | None:
        """Compare a rewrite with the original on long lengths, shuffled tables and unusual floats."""

        def run(config: Config, refill: Callable[[], None], _: bool) -> None:
            self.run(function if config else self._original.function, refill)

        challenger = Challenger(self.sandbox, run)
        illegal: list[str] = []
        while True:
            try:
                return challenger.outcome(_REWRITE, replace(self._challenge, illegal=tuple(illegal))).fault
            except OutOfBounds:
                if not challenger.rehearsing:
                    raise
                illegal.append(challenger.rehearsing.description)
                challenger.rehearsing = None

    @cached_property
    def _challenge(self) -> Challenge:
        """The telling inputs of the original's launch, under the names of the function's arguments."""
        challenges = []

        def examine(call: TritonCall, _: Callable[[], Any]) -> None:
            with without_modes():
                names = outer_names(call.arguments, self._values)
                recording = record(call, key_of(call), Script(os.devnull))
                challenges.append(recording.challenge(Examiner()).renamed(names))

        intercept_launches(examine)
        try:
            with foreign_code:
                self._original.function(*self._values.values())
        finally:
            intercept_launches(lambda _, proceed: proceed())
        return challenges[0] if challenges else Challenge()

    def overflow(self, function: Function, scale: float) -> str | None:
        """Large inputs magnify rounding, so only finiteness is compared. The reference is then spent."""
        if self.learn(Draw(self.draw.positive, self.draw.shuffled, scale)):
            return None
        self.run(function)
        return None if self.is_finite() else "it overflows on large inputs, where the original does not"

"""Holds the results of an original kernel on one case, and compares a rewrite's results with them.

Both the original and the rewrite are functions that launch kernels. A case describes the arguments of one
call. The functions run on guarded copies of the tensors, which can be restored, and which show writes outside
their bounds. A "fault" is a phrase that says what a rewrite did wrong. The checks on the CPU and on the GPU
both use this module, and differ in the handler that runs the launches.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property

import torch

from collectors.backends.examiner import Examiner
from collectors.backends.host.call import HostCall
from collectors.backends.triton.call import TritonCall
from collectors.backends.triton.hooks import Handler, intercept_launches
from collectors.backends.triton.identity import key_of
from collectors.backends.triton.recording import record
from collectors.blame import foreign_code
from collectors.capture.extracted_call import Draw, LaunchingFunction, allocate, fill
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

DRAWS = (
    Draw(positive=False, shuffled=True),
    Draw(positive=True, shuffled=True),
    Draw(positive=False, shuffled=False),
    Draw(positive=True, shuffled=False),
)
"""The ways to fill the tensors. The first on which the original is finite and repeatable is used."""
_REWRITE_CONFIG = {"rewrite": True}
"""Stands for the rewrite where a `Challenger` expects a configuration. The original is the empty one."""


@dataclass(frozen=True)
class Original:
    """The script's own launch as a function, and how to run it."""

    extraction: Extraction
    function: LaunchingFunction
    roundings: tuple[str, ...]
    """The floating-point types that it rounds to, which set the tolerances."""
    make_handler: Callable[[GuardedCopies], Handler]
    """Returns the handler that runs the launches of one call on these tensors."""
    noise_runs: int
    """The number of further runs from which its own variation is learnt."""


class Reference:
    """The tensors of one case, with the original's results on them. Call `choose_draw` first."""

    def __init__(self, original: Original, case: CallArguments) -> None:
        self.case = case
        self.draw = DRAWS[0]
        self._original = original
        self._master_values = allocate(case)
        """The arguments by name. The guarded copies are restored from these."""
        self.copies = GuardedCopies(
            HostCall(original.function, self._master_values), None, original.roundings
        )
        self.arguments = list(self.copies.call.arguments.values())
        """The arguments to call a function with."""

    def choose_draw(self) -> str | None:
        """Learn the original's results on the first draw that suits it. If none does, return the reason."""
        refusal = None
        for draw in DRAWS:
            self.draw = draw
            refusal = self.learn(draw)
            if not refusal:
                break
        return refusal

    def learn(self, draw: Draw) -> str | None:
        """Put new values in the same memory, and run the original. Return why that is no use, if so."""
        fill(self._master_values, self.case, self._original.extraction, draw)
        self._run(self._original.function)
        if refusal := self.copies.learn_reference():
            return refusal
        for _ in range(self._original.noise_runs):
            self._run(self._original.function)
            if refusal := self.copies.learn_noise():
                return refusal
        return None if self._is_finite() else "its results on random inputs are not finite"

    def fault(self, function: LaunchingFunction) -> str | None:
        """Run a rewrite on the present values, and return its fault, if it has one."""
        return self._run(function) or self.copies.fault()

    def fault_on_telling_inputs(self, function: LaunchingFunction) -> str | None:
        """Compare a rewrite with the original on long lengths, shuffled tables and unusual floats."""

        def run(config: Config, refill: Callable[[], None], _: bool) -> None:
            self._run(function if config else self._original.function, refill)

        challenger = Challenger(self.copies, run)
        illegal_inputs: list[str] = []
        while True:
            challenge = replace(self._challenge, illegal=tuple(illegal_inputs))
            try:
                return challenger.outcome(_REWRITE_CONFIG, challenge).fault
            except OutOfBounds:
                if not challenger.rehearsing:
                    raise
                # It was the original that went out of bounds, so start again without that input.
                illegal_inputs.append(challenger.rehearsing.description)
                challenger.rehearsing = None

    def overflow_fault(self, function: LaunchingFunction, scale: float) -> str | None:
        """Test that a rewrite stays finite on inputs times `scale`. This replaces the learnt results.

        Large inputs magnify rounding, so the values themselves are not compared.
        """
        refusal = self.learn(replace(self.draw, scale=scale))
        if refusal:
            return None
        self._run(function)
        return None if self._is_finite() else "it overflows on large inputs, where the original does not"

    def _run(self, function: LaunchingFunction, refill: Callable[[], None] | None = None) -> str | None:
        """Call a function on restored tensors, which `refill` may change first. Return any rule it broke."""
        self.copies.reset()
        if refill:
            refill()
        tensors = tensors_in(*self.arguments)
        handler = self._original.make_handler(self.copies)
        guard = RewriteGuard(arguments=tensors, inputs=filter(self.copies.is_input, tensors))

        def on_launch(call: TritonCall, proceed: Callable[[], object]) -> object:
            guard.note_use(tensors_in(*call.arguments.values()))
            return handler(call, proceed)

        with _launches_sent_to(on_launch), foreign_code, guard:
            function(*self.arguments)
        torch.cuda.synchronize()
        return guard.fault

    def _is_finite(self) -> bool:
        return all(bool(tensor.float().isfinite().all()) for tensor in tensors_in(*self.arguments))

    @cached_property
    def _challenge(self) -> Challenge:
        """The telling inputs of the original's launch, under the names of the function's arguments."""
        challenges = []

        def examine(call: TritonCall, _proceed: Callable[[], object]) -> None:
            with without_modes():
                names = outer_names(call.arguments, self._master_values)
                recording = record(call, key_of(call), Script(os.devnull))
                challenges.append(recording.challenge(Examiner()).renamed(names))

        with _launches_sent_to(examine), foreign_code:
            self._original.function(*self._master_values.values())
        return challenges[0] if challenges else Challenge()


def launch_normally(_call: TritonCall, proceed: Callable[[], object]) -> object:
    """Handle a launch by making it."""
    return proceed()


@contextmanager
def _launches_sent_to(handler: Handler) -> Iterator[None]:
    intercept_launches(handler)
    try:
        yield
    finally:
        intercept_launches(launch_normally)

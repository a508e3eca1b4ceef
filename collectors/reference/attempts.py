"""Runs a reference and a candidate once on the CPU, and compares the elements that are known in both.

One such pair of runs is an attempt. The fake GPU must be installed, with `CheckedArithmetic`.
"""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch

from collectors.backends.backend import LiveCall
from collectors.backends.cuda.call import intercept_kernels, refusals
from collectors.backends.triton.hooks import intercept_launches
from collectors.blame import foreign_code
from collectors.capture.kernelbench import KernelBenchTask
from collectors.errors import NotCovered, NotEmulated
from collectors.records.outcomes import Status
from collectors.records.script import Script
from collectors.reference import faults, knowledge, lineage
from collectors.reference.arithmetic import PROGRESS, TOO_LARGE
from collectors.reference.launches import CpuLaunches, MemoryFault, skip_launch
from collectors.reference.outputs import (
    SEEDS,
    globals_of_file,
    model_fault,
    outputs_of,
    script_fault,
    tensors_left_by,
)
from collectors.runtime.arguments import Tensor
from collectors.runtime.failures import CandidateFailed, failing_as
from collectors.runtime.torch_api import tree_map, without_modes
from hardware_specs import GpuSpec

MAX_COMPARED_ELEMENTS = 2**20


@dataclass
class Attempt:
    """The findings of one run of a candidate beside its reference."""

    fault: str = ""
    """How a result is wrong."""
    memory_fault: str = ""
    hazard: str = ""
    race: str = ""
    obstacle: str = TOO_LARGE
    """Why not every result could be compared, if so."""
    is_compared: bool = False
    """Whether some elements of every result were compared."""
    is_whole: bool = True
    """Whether every element of those results was known."""
    written_share: float = 1.0
    """The least share of a result that its launch would write, going by a sample of the launch."""
    has_unseen_end: bool = False
    """Whether a result's last element is unknown, although its launch's last program ran."""
    has_nan: bool = False
    """Whether a result holds NaN, as it does where it was never written."""
    _compared: set[str] = field(default_factory=set)

    @property
    def is_convincing(self) -> bool:
        """Whether the results are right as far as they are known, and the rest seem to be written too."""
        return self.is_compared and self.written_share >= 1 and not self.has_unseen_end

    def judge(self, test: faults.Test, name: str, actual: Tensor, expected: Tensor) -> str | None:
        """Compare the known elements of a result, and note how much of it those are."""
        actual_known, expected_known = map(knowledge.known_elements, (actual, expected))
        if actual.shape != expected.shape:
            return None if PROGRESS.is_misled else faults.shape_fault(name, actual, expected)
        masks = [known for known in (actual_known, expected_known) if known is not None]
        known = masks[0] & masks[-1] if masks else None
        pair = [_sample(tensor if known is None else tensor[known]) for tensor in (actual, expected)]
        has_nan = bool(_sample(actual).isnan().any())
        if actual.numel() and not pair[0].numel():
            return None
        if fault := faults.fault_of(test, name, pair[:1], pair[1:]):
            self.has_nan |= has_nan
            return fault

        self._compared.add(name)
        self.is_whole &= not masks
        if actual_known is not None and (record := knowledge.record_of(actual)):
            self.written_share = min(self.written_share, record.expected_bytes / actual.nbytes)
            self.has_unseen_end |= not actual_known.flatten()[-1]
            self.has_nan |= has_nan
        return None

    def conclude(self, fault: str | None, results: Sequence[str], launches: CpuLaunches) -> None:
        """Record the outcome, once each of the `results` has been judged."""
        self.fault = fault or ""
        self.is_compared = bool(results) and self._compared.issuperset(results)
        self.hazard = launches.hazard
        self.race = launches.race


def _sample(tensor: Tensor) -> Tensor:
    """Return a tensor's elements, flat. Of very many, return an even spread that ends with the last."""
    flat = tensor.flatten()
    odd_stride = len(flat) // MAX_COMPARED_ELEMENTS | 1
    return flat[(len(flat) - 1) % odd_stride :: odd_stride].contiguous()


@contextmanager
def _attempting() -> Iterator[Attempt]:
    """Give a new attempt, and record in it whatever ends the block early."""
    attempt = Attempt()
    PROGRESS.restart()
    try:
        with failing_as(Status.CRASH):
            yield attempt
    except MemoryFault as fault:
        attempt.memory_fault = str(fault)
    except (CandidateFailed, NotCovered, NotEmulated) as error:
        attempt.obstacle = str(error)


@contextmanager
def _as_reference() -> Iterator[None]:
    """Keep a reference's own fault from being blamed on the candidate."""
    try:
        yield
    except MemoryFault as fault:
        raise CandidateFailed(Status.CRASH, f"in the reference, {fault}") from None
    PROGRESS.is_misled = False


def _emulate_with(handler: Callable[[LiveCall], None]) -> None:
    intercept_launches(lambda call, _: handler(call))
    intercept_kernels(handler)


def _raise_if_any_launch_was_skipped() -> None:
    if skipped := refusals():
        raise NotCovered(skipped[0])
    if "cupy" in sys.modules:
        raise NotCovered("CuPy computes nothing with no GPU")


def attempt_scripts(candidate: Script, reference: Script, gpu: GpuSpec) -> Attempt:
    """Compare two plain scripts."""
    with _attempting() as attempt:
        reference_launches = CpuLaunches(gpu)
        with _as_reference(), lineage.Lineage() as tracer:
            _emulate_with(lambda call: tracer.on_launch(call, lambda: reference_launches(call)))
            expected = tensors_left_by(reference, SEEDS[0])
        launches = CpuLaunches(gpu)
        _emulate_with(launches)
        actual = tensors_left_by(candidate, SEEDS[0])
        _raise_if_any_launch_was_skipped()

        def judge(name: str, tensors: Sequence[Tensor], wanted: Sequence[Tensor]) -> str | None:
            return attempt.judge(faults.passes_by_norm, name, tensors[0], wanted[0])

        with without_modes():
            results = lineage.results(expected)
            is_traced = all(map(_is_partly_known, (expected[name] for name in results)))
            fault = script_fault([actual], [expected], judge) if is_traced else None
        attempt.conclude(fault, results, launches)
        if not results:
            attempt.obstacle = "the reference leaves no result in a global variable"
    return attempt


def _is_partly_known(tensor: Tensor) -> bool:
    known = knowledge.known_elements(tensor)
    return known is None or bool(known.any())


class ModelAttempts:
    """Compares a model with a reference, for any version of the reference's file."""

    def __init__(self, candidate: Script, reference: Script, gpu: GpuSpec) -> None:
        self._candidate = candidate
        self._reference = reference
        self._gpu = gpu

    def attempt(self, execute_problem: Callable[[], Mapping[str, Any]]) -> Attempt:
        """Compare the outputs for one input. Then see, for little work, whether they change with it."""
        with _attempting() as attempt:
            problem = execute_problem()
            _emulate_with(CpuLaunches(self._gpu))
            with _as_reference(), foreign_code:
                reference = KernelBenchTask(problem, problem, self._reference.model, self._reference.seed)
                inputs = reference.inputs(SEEDS[0])
                copies = tree_map(lambda leaf: leaf.clone() if torch.is_tensor(leaf) else leaf, inputs)
                torch.manual_seed(SEEDS[0])
                expected = outputs_of(reference, copies)
            launches = CpuLaunches(self._gpu)
            _emulate_with(launches)
            with foreign_code:
                names = globals_of_file(self._candidate.path)  # Anew, as they may hold a result.
                candidate = KernelBenchTask(names, problem, self._candidate.model, self._candidate.seed)
                torch.manual_seed(SEEDS[0])
            actual = outputs_of(candidate, inputs)
            _raise_if_any_launch_was_skipped()
            attempt.conclude(_fault_of(attempt, actual, expected), list(expected), launches)
            if attempt.is_compared and not attempt.fault:
                attempt.fault = self._fault_on_other_input(candidate, reference) or ""
        return attempt

    def _fault_on_other_input(self, candidate: KernelBenchTask, reference: KernelBenchTask) -> str | None:
        """Call a model again, and skip its launches. An output that is still known owes nothing to them."""
        PROGRESS.restart()
        _emulate_with(skip_launch)
        with foreign_code:
            inputs = candidate.inputs(SEEDS[1])
        actual = outputs_of(candidate, inputs)
        with without_modes():
            if not any(map(_is_partly_known, actual.values())):
                return None
        with foreign_code:
            inputs = reference.inputs(SEEDS[1])
        fault = _fault_of(Attempt(), actual, outputs_of(reference, inputs))
        return fault and f"on a second input, {fault}"


def _fault_of(attempt: Attempt, actual: Mapping[str, Tensor], expected: Mapping[str, Tensor]) -> str | None:
    def judge(name: str, tensors: Sequence[Tensor], wanted: Sequence[Tensor]) -> str | None:
        return attempt.judge(faults.may_pass_kernelbench, name, tensors[0], wanted[0])

    with without_modes():
        return model_fault([actual], [expected], judge)

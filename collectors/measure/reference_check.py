"""Checks one whole implementation against a reference, on two sets of inputs.

An implementation is a model in KernelBench's format, whose outputs are compared, or a plain script, whose
global tensors are. The candidate runs first, so that it cannot find the answer in memory that the reference
has freed.
"""

import runpy
import statistics
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import torch

from collectors.backends.triton.hooks import intercept_launches
from collectors.blame import foreign_code
from collectors.capture.kernelbench import KernelBenchTask
from collectors.capture.script import ScriptFailed, run_script
from collectors.measure import lineage, timing
from collectors.measure.comparison import Difference, difference_between, tolerance
from collectors.records.outcomes import Measurement, Status
from collectors.records.script import Script
from collectors.runtime.arguments import Tensor
from collectors.runtime.failures import CandidateFailed, failing_as
from collectors.runtime.torch_api import nested_tensors

SEEDS = (1, 2)
TIMING_SEED = 3
WARM_UP_CALLS = 2
TIMED_CALLS = 15
TOLERANCES = {torch.float32: 1e-4, torch.float16: 1e-2, torch.bfloat16: 1e-2}
"""KernelBench's tolerances, which we apply to the error of a whole tensor."""

Runs = Sequence[Mapping[str, Tensor]]
"""An implementation's tensors by name, for each of `SEEDS`."""


def check_against_reference(candidate: Script, reference: Script | None, device: str = "cuda") -> Measurement:
    """Check a candidate. With no reference, only see that it runs.

    A model is also timed, with L2 flushed. A plain script's launches are timed one by one, elsewhere.
    """
    try:
        with failing_as(Status.CRASH):
            if candidate.task:
                return _check_model(candidate, reference, device)
            return _check_script(candidate, reference)
    except CandidateFailed as failure:
        return Measurement(Status.CRASH, str(failure))


def _check_model(candidate: Script, reference: Script | None, device: str) -> Measurement:
    task = _load_task(candidate, device)
    if reference:
        actual = [_outputs_of(task, seed) for seed in SEEDS]
        reference_task = _load_task(reference, device)
        expected = [_outputs_of(reference_task, seed) for seed in SEEDS]
        for name in expected[0]:
            fault = _fault(name, actual, expected) if name in actual[0] else f"it returns no `{name}`"
            if fault:
                return Measurement(Status.WRONG_RESULT, fault)
    return Measurement(time_us=_time_us(task) if device == "cuda" else None)


def _check_script(candidate: Script, reference: Script | None) -> Measurement:
    try:
        if not reference:
            run_script(candidate)
        elif fault := _script_fault(candidate, reference):
            return Measurement(Status.WRONG_RESULT, fault)
    except ScriptFailed as failure:
        return Measurement(Status.CRASH, str(failure))
    return Measurement()


def _script_fault(candidate: Script, reference: Script) -> str | None:
    """Look for each result of the reference among the candidate's globals, under its own name or another.

    An intermediate is compared too, if the candidate has one of the same name and shape.
    """
    actual = [_globals_of(candidate, seed) for seed in SEEDS]
    with lineage.Lineage() as tracer:
        intercept_launches(tracer.on_launch)
        expected = [_globals_of(reference, seed) for seed in SEEDS]
    candidate_globals = actual[0]
    reference_globals = expected[0]
    results = lineage.results(reference_globals)
    if not results:
        return "the reference leaves no result in a global variable, so nothing can be checked"
    computed = lineage.computed(reference_globals)
    possible_results = [
        name for name in candidate_globals if name in computed or name not in reference_globals
    ]
    for name in computed:
        if name in candidate_globals:
            has_same_shape = candidate_globals[name].shape == reference_globals[name].shape
            if (name in results or has_same_shape) and (fault := _fault(name, actual, expected)):
                return fault
        elif name in results and all(_fault(name, actual, expected, other) for other in possible_results):
            return f"it never computes `{name}`"
    return None


def _fault(name: str, actual: Runs, expected: Runs, candidate_name: str = "") -> str | None:
    """Say how the candidate's tensor, of `candidate_name` or else of `name`, differs from the reference's."""
    actual_tensors = [tensors[candidate_name or name] for tensors in actual]
    expected_tensors = [tensors[name] for tensors in expected]
    if _are_equal(*actual_tensors) and not _are_equal(*expected_tensors):
        return f"`{name}` ignores the input"
    for tensor, wanted in zip(actual_tensors, expected_tensors, strict=True):
        if tensor.shape != wanted.shape:
            shapes = f"{list(tensor.shape)}, and the reference's has {list(wanted.shape)}"
            return f"`{name}` has the shape {shapes}"
        error = difference_between(*_comparable(tensor.to(wanted.device), wanted))
        dtype = wanted.dtype.to_real()
        bound = tolerance(dtype, ()).at_least(Difference(0.0, TOLERANCES.get(dtype, 0.0)))
        if not error.within(bound):
            return f"`{name}` is off by {error.overall:.2g} overall and {error.worst:.2g} at worst"
    return None


def _comparable(actual: Tensor, expected: Tensor) -> list[Tensor]:
    """Return both tensors flat and real, in a type that holds the values of each."""
    dtype = expected.dtype
    if actual.is_complex() or expected.is_complex():
        dtype = torch.complex128
    elif actual.dtype != expected.dtype:
        dtype = torch.float64 if actual.is_floating_point() or expected.is_floating_point() else torch.int64
    converted = [tensor.to(dtype).resolve_conj().resolve_neg() for tensor in (actual, expected)]
    return [tensor.flatten().contiguous().view(dtype.to_real()) for tensor in converted]


def _are_equal(first: Tensor, second: Tensor) -> bool:
    return bool(first.shape == second.shape and torch.equal(first, second))


@foreign_code
def _load_task(script: Script, device: str) -> KernelBenchTask:
    sys.path.insert(0, str(Path(script.path).parent))
    return KernelBenchTask(runpy.run_path(script.path), script.task, script.model, script.seed, device)


def _outputs_of(task: KernelBenchTask, seed: int) -> dict[str, Tensor]:
    with foreign_code, torch.no_grad():
        returned = nested_tensors(task.model(*task.inputs(seed)))
    return {f"output {number}": tensor.clone() for number, tensor in enumerate(returned, 1)}


def _globals_of(script: Script, seed: int) -> dict[str, Tensor]:
    try:
        run_script(replace(script, seed=seed))
    except ScriptFailed as failure:
        raise ScriptFailed(f"{Path(script.path).name}: {failure}") from None
    variables = vars(sys.modules["__main__"])
    return {name: value.detach() for name, value in variables.items() if torch.is_tensor(value)}


def _time_us(task: KernelBenchTask) -> float:
    with foreign_code:
        inputs = task.inputs(TIMING_SEED)
    call = foreign_code(lambda: task.model(*inputs))
    with torch.no_grad():
        times_us = timing.cold_times_us(call, lambda: None, WARM_UP_CALLS + TIMED_CALLS)
    return statistics.median(times_us[WARM_UP_CALLS:])

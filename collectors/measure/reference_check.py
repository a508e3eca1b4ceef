"""Checks one whole implementation against a reference, on two sets of inputs.

The candidate runs first, so that it cannot find the answer in memory that the reference has freed.
"""

import runpy
import statistics
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from collectors.backends.triton.hooks import intercept_launches
from collectors.blame import foreign_code
from collectors.capture.kernelbench import KernelBenchTask
from collectors.capture.script import ScriptFailed, run_script
from collectors.measure import lineage, timing
from collectors.measure.comparison import Difference, difference_between, tolerance
from collectors.records.outcomes import Measurement, Status
from collectors.records.script import Script
from collectors.runtime.failures import CandidateFailed, failing_as
from collectors.runtime.torch_api import nested_tensors

TIMED_CALLS = 15

TOLERANCES = {torch.float32: 1e-4, torch.float16: 1e-2, torch.bfloat16: 1e-2}
"""KernelBench's, for the error of a whole tensor."""
SEEDS = (1, 2)

Tensors = Mapping[str, Any]


def check_against_reference(candidate: Script, reference: Script | None, device: str = "cuda") -> Measurement:
    """A model is also timed, with L2 flushed. A plain script's launches are timed one by one, elsewhere."""
    try:
        with failing_as(Status.CRASH):
            return (_check_model if candidate.task else _check_script)(candidate, reference, device)
    except CandidateFailed as failure:
        return Measurement(Status.CRASH, str(failure))


def _check_model(candidate: Script, reference: Script | None, device: str) -> Measurement:
    ours = _problem(candidate, device)
    if reference:
        got, want = _returns_of(ours), _returns_of(_problem(reference, device))
        faults = (
            _fault(name, got, want) if name in got[0] else f"it returns no `{name}`" for name in want[0]
        )
        if fault := next(filter(None, faults), None):
            return Measurement(Status.WRONG_RESULT, fault)
    return Measurement(time_us=_time_us(ours) if device == "cuda" else None)


def _check_script(candidate: Script, reference: Script | None, _: str) -> Measurement:
    try:
        if not reference:
            run_script(candidate)
        fault = reference and _script_fault(candidate, reference)
    except ScriptFailed as failure:
        return Measurement(Status.CRASH, str(failure))
    return Measurement(Status.WRONG_RESULT, fault) if fault else Measurement()


def _script_fault(candidate: Script, reference: Script) -> str | None:
    """Each result of the reference must be among the candidate's variables, under its own name or another."""
    got = _globals_of(candidate)
    with lineage.Lineage() as tracer:
        intercept_launches(tracer.on_launch)
        want = _globals_of(reference)
    if not (results := lineage.results(want[0])):
        return "the reference leaves no result in a global variable, so nothing can be checked"
    computed = lineage.computed(want[0])
    not_inputs = [name for name in got[0] if name in computed or name not in want[0]]
    for name in computed:
        if name in got[0] and (name in results or got[0][name].shape == want[0][name].shape):
            if fault := _fault(name, got, want):
                return fault
        elif name in results and all(_fault(name, got, want, other) for other in not_inputs):
            return f"it never computes `{name}`"
    return None


def _fault(name: str, got: Sequence[Tensors], want: Sequence[Tensors], own_name: str = "") -> str | None:
    ours, theirs = [tensors[own_name or name] for tensors in got], [tensors[name] for tensors in want]
    if _same(*ours) and not _same(*theirs):
        return f"`{name}` ignores the input"
    for a, b in zip(ours, theirs, strict=True):
        if a.shape != b.shape:
            return f"`{name}` has the shape {list(a.shape)}, and the reference's has {list(b.shape)}"
        error = difference_between(*_comparable(a.to(b.device), b))
        dtype = b.dtype.to_real()
        if not error.within(tolerance(dtype, ()).at_least(Difference(0.0, TOLERANCES.get(dtype, 0.0)))):
            return f"`{name}` is off by {error.overall:.2g} overall and {error.worst:.2g} at worst"
    return None


def _comparable(got: Any, want: Any) -> list[Any]:
    """Return both tensors flat and real, in a type that holds the values of each."""
    dtype = want.dtype
    if got.is_complex() or want.is_complex():
        dtype = torch.complex128
    elif got.dtype != want.dtype:
        dtype = torch.float64 if got.is_floating_point() or want.is_floating_point() else torch.int64
    flat = [tensor.to(dtype).resolve_conj().resolve_neg().flatten().contiguous() for tensor in (got, want)]
    return [tensor.view(dtype.to_real()) for tensor in flat]


def _same(first: Any, second: Any) -> bool:
    return bool(first.shape == second.shape and torch.equal(first, second))


@foreign_code
def _problem(script: Script, device: str) -> KernelBenchTask:
    sys.path.insert(0, str(Path(script.path).parent))
    return KernelBenchTask(runpy.run_path(script.path), script.task, script.model, script.seed, device)


def _returns_of(problem: KernelBenchTask) -> list[Tensors]:
    def outputs(seed: int) -> Tensors:
        with foreign_code, torch.no_grad():
            returned = nested_tensors(problem.model(*problem.inputs(seed)))
        return {f"output {at}": tensor.clone() for at, tensor in enumerate(returned, 1)}

    return list(map(outputs, SEEDS))


def _globals_of(script: Script) -> list[Tensors]:
    def outputs(seed: int) -> Tensors:
        try:
            run_script(replace(script, seed=seed))
        except ScriptFailed as failure:
            raise ScriptFailed(f"{Path(script.path).name}: {failure}") from None
        return {
            name: var.detach() for name, var in vars(sys.modules["__main__"]).items() if torch.is_tensor(var)
        }

    return list(map(outputs, SEEDS))


def _time_us(problem: KernelBenchTask) -> float:
    with foreign_code:
        inputs = problem.inputs(3)
    call = foreign_code(lambda: problem.model(*inputs))
    with torch.no_grad():
        times_us = timing.cold_times_us(call, lambda: None, 2 + TIMED_CALLS)
    return statistics.median(times_us[2:])

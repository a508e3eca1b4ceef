"""Checks one whole implementation against a reference, on two sets of inputs."""

import runpy
import statistics
import sys
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from collectors.capture.kernelbench import Problem
from collectors.capture.script import ScriptFailed, run_script
from collectors.launch import Measurement, Script, Status
from collectors.measure import timing
from collectors.measure.comparison import difference_between, tolerance
from collectors.runtime.failures import CandidateFailed, failing_as
from collectors.runtime.torch_api import nested_tensors

TIMED_CALLS = 15

Outputs = Callable[[int], Mapping[str, Any]]
"""For a seed, tensors by name."""


def check_against_reference(candidate: Script, reference: Script | None, device: str = "cuda") -> Measurement:
    """A model is also timed, with L2 flushed. A plain script's launches are timed one by one, elsewhere."""
    try:
        with failing_as(Status.CRASH):
            return (_check_model if candidate.task else _check_script)(candidate, reference, device)
    except CandidateFailed as failure:
        return Measurement(Status.CRASH, str(failure))


def _check_model(candidate: Script, reference: Script | None, device: str) -> Measurement:
    ours = _problem(candidate, device)
    if reference and (fault := find_fault(_returns_of(ours), _returns_of(_problem(reference, device)))):
        return Measurement(Status.WRONG_RESULT, fault)
    return Measurement(time_us=_time_us(ours) if device == "cuda" else None)


def _check_script(candidate: Script, reference: Script | None, _: str) -> Measurement:
    try:
        if not reference:
            run_script(candidate)
        fault = reference and find_fault(_globals_of(candidate), _globals_of(reference))
    except ScriptFailed as failure:
        return Measurement(Status.CRASH, str(failure))
    return Measurement(Status.WRONG_RESULT, fault) if fault else Measurement()


def find_fault(ours: Outputs, theirs: Outputs) -> str | None:
    """The candidate runs first, so that it cannot find the answer in memory that the reference has freed."""
    got, want = ([outputs(seed) for seed in (1, 2)] for outputs in (ours, theirs))
    if not (names := [name for name in want[0] if name in got[0]]):
        return "it has no tensor in common with the reference, so nothing can be checked"
    for name in names:
        if _same(got[0][name], got[1][name]) and not _same(want[0][name], want[1][name]):
            return f"`{name}` ignores the input"
        for a, b in ((one[name], other[name]) for one, other in zip(got, want, strict=True)):
            if a.shape != b.shape:
                return f"`{name}` has the shape {list(a.shape)}, and the reference's has {list(b.shape)}"
            error = difference_between(a.to(b.dtype).flatten(), b.flatten())
            if not error.within(tolerance(b.dtype, ["f16"])):  # A dot of fp32 rounds to tf32.
                return f"`{name}` is off by {error.overall:.2g} overall and {error.worst:.2g} at worst"
    return None


def _same(first: Any, second: Any) -> bool:
    return bool(first.shape == second.shape and torch.equal(first, second))


def _problem(script: Script, device: str) -> Problem:
    sys.path.insert(0, str(Path(script.path).parent))
    return Problem(runpy.run_path(script.path), script.task, script.model, script.seed, device)


def _returns_of(problem: Problem) -> Outputs:
    def outputs(seed: int) -> dict[str, Any]:
        with torch.no_grad():
            returned = nested_tensors(problem.model(*problem.inputs(seed)))
        return {f"output {at}": tensor.clone() for at, tensor in enumerate(returned, 1)}

    return outputs


def _globals_of(script: Script) -> Outputs:
    def outputs(seed: int) -> dict[str, Any]:
        try:
            run_script(replace(script, seed=seed))
        except ScriptFailed as failure:
            raise ScriptFailed(f"{Path(script.path).name}: {failure}") from None
        return {
            name: var.detach() for name, var in vars(sys.modules["__main__"]).items() if torch.is_tensor(var)
        }

    return outputs


def _time_us(problem: Problem) -> float:
    inputs = problem.inputs(3)
    with torch.no_grad():
        times_us = timing.cold_times_us(lambda: problem.model(*inputs), lambda: None, 2 + TIMED_CALLS)
    return statistics.median(times_us[2:])

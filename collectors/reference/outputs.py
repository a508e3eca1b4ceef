"""Runs a model or a plain script, and matches a candidate's tensors with a reference's results."""

import runpy
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from collectors.blame import foreign_code
from collectors.capture.kernelbench import KernelBenchTask
from collectors.capture.script import ScriptFailed, run_script
from collectors.records.script import Script
from collectors.reference import lineage
from collectors.runtime.arguments import Tensor
from collectors.runtime.torch_api import nested_tensors

SEEDS = (1, 2)
"""One for each set of inputs."""

Runs = Sequence[Mapping[str, Tensor]]
"""An implementation's tensors by name, for each set of inputs."""
Judge = Callable[[str, Sequence[Tensor], Sequence[Tensor]], str | None]
"""Takes a result's name, and the candidate's and the reference's tensor of each run. It gives any fault."""


@foreign_code
def globals_of_file(path: str) -> dict[str, Any]:
    """Execute a file that defines a model or its inputs, and return its global variables."""
    sys.path.insert(0, str(Path(path).parent))
    return runpy.run_path(path)


def outputs_of(task: KernelBenchTask, inputs: Sequence[Any]) -> dict[str, Tensor]:
    """Call a model, and return the tensors that it returns."""
    with foreign_code, torch.no_grad():
        returned = nested_tensors(task.model(*inputs))
    return {f"output {number}": tensor for number, tensor in enumerate(returned, 1)}


def tensors_left_by(script: Script, seed: int) -> dict[str, Tensor]:
    """Run a plain script, and return its global tensors. Raises ScriptFailed."""
    try:
        run_script(replace(script, seed=seed))
    except ScriptFailed as failure:
        raise ScriptFailed(f"{Path(script.path).name}: {failure}") from None
    variables = vars(sys.modules["__main__"])
    return {name: value.detach() for name, value in variables.items() if torch.is_tensor(value)}


def model_fault(actual: Runs, expected: Runs, judge: Judge) -> str | None:
    """Say how the first of a model's outputs that is wrong differs from the reference's."""
    for name in expected[0]:
        if name not in actual[0]:
            return f"it returns no `{name}`"
        if fault := judge(name, [run[name] for run in actual], [run[name] for run in expected]):
            return fault
    return None


def script_fault(actual: Runs, expected: Runs, judge: Judge) -> str | None:
    """Look for each result of the reference among the candidate's globals, under its own name or another.

    An intermediate is compared too, if the candidate has one of the same name and shape. The reference must
    have run within a `Lineage`.
    """

    def fault_of(name: str, candidate_name: str) -> str | None:
        return judge(name, [run[candidate_name] for run in actual], [run[name] for run in expected])

    candidate_globals = actual[0]
    reference_globals = expected[0]
    results = lineage.results(reference_globals)
    computed = lineage.computed(reference_globals)
    possible_results = [
        name for name in candidate_globals if name in computed or name not in reference_globals
    ]
    for name in computed:
        if name in candidate_globals:
            has_same_shape = candidate_globals[name].shape == reference_globals[name].shape
            if (name in results or has_same_shape) and (fault := fault_of(name, name)):
                return fault
        elif name in results and all(fault_of(name, other) for other in possible_results):
            return f"it never computes `{name}`"
    return None

"""Checks one whole implementation against a reference with no GPU, by emulating its launches.

The first attempt is at the real sizes, where a large launch runs only in part. Any wrong element there proves
the candidate wrong. If that attempt settles nothing, a model is tried on smaller versions of its problem. But
a candidate may be right only at the real sizes. So a failure at smaller ones is only flagged, unless the
candidate seems to take any size and still gives wrong numbers, or the real sizes showed the same fault.
"""

from functools import partial

import torch

from collectors.backends.cuda.libraries import hook_libraries
from collectors.blame import foreign_code
from collectors.capture.ranks import run_ranks_here
from collectors.errors import NotCovered
from collectors.fake_gpu.fake_cuda import install_fake_gpu
from collectors.imports import release_our_names
from collectors.records.outcomes import CpuVerdict, Status
from collectors.records.script import Script
from collectors.reference.arithmetic import CheckedArithmetic
from collectors.reference.attempts import Attempt, ModelAttempts, attempt_scripts
from collectors.reference.outputs import globals_of_file
from collectors.reference.smaller_tasks import SmallerTask, smaller_tasks
from collectors.runtime.failures import CandidateFailed, failing_as
from collectors.runtime.torch_api import nested_tensors
from hardware_specs import GpuSpec

SUSPECT_SHARE = 0.75
"""A launch that seems to write less of a result than this, and leaves NaN there, is flagged."""


def check_on_cpu(candidate: Script, reference: Script, gpu: GpuSpec) -> CpuVerdict:
    """Check a candidate as it would be compiled for `gpu`. This process keeps a fake GPU afterwards."""
    torch.set_num_threads(1)  # Other candidates are checked beside this one.
    install_fake_gpu(gpu, CheckedArithmetic)
    run_ranks_here(on_gpu=False)
    if not candidate.task:
        return _verdict_of(attempt_scripts(candidate, reference, gpu))
    release_our_names()
    hook_libraries()
    try:
        with failing_as(Status.CRASH):
            return _check_model(candidate, reference, gpu)
    except (CandidateFailed, NotCovered) as error:
        return CpuVerdict(detail=str(error))


def _check_model(candidate: Script, reference: Script, gpu: GpuSpec) -> CpuVerdict:
    attempts = ModelAttempts(candidate, reference, gpu)
    real = attempts.attempt(partial(globals_of_file, reference.path))
    if real.fault or real.memory_fault or real.is_convincing:
        return _verdict_of(real)
    for smaller in smaller_tasks(reference.path, _batch_size(reference)):
        attempt = attempts.attempt(smaller.execute)
        if attempt.fault and not (attempt.hazard and not real.hazard):  # It may only need the real sizes.
            return _verdict_on_failure(real, attempt, smaller, candidate)
        if attempt.is_convincing and not attempt.fault:
            if not real.is_compared and smaller.may_change_path_of(candidate.path):
                detail = f"it is right with {smaller}, but may take another path at the real sizes"
                return CpuVerdict(detail=detail, flag=real.hazard)
            return CpuVerdict(checked=True, detail=f"with {smaller}", flag=real.hazard)
    return _verdict_of(real)


def _batch_size(reference: Script) -> int | None:
    """Return the first dimension of a problem's first input, without making the input."""
    try:
        with failing_as(Status.CRASH), foreign_code, torch.device("meta"):
            inputs = nested_tensors(globals_of_file(reference.path)["get_inputs"]())
    except CandidateFailed:
        return None
    return int(inputs[0].shape[0]) if inputs and inputs[0].dim() else None


def _verdict_of(real: Attempt) -> CpuVerdict:
    """Return the verdict of an attempt at the real sizes."""
    if real.fault and real.race:
        return CpuVerdict(checked=True, flag=f"{real.race}, and then {real.fault}")
    if fault := real.memory_fault or real.fault:
        return CpuVerdict(
            Status.WRONG_RESULT, checked=True, detail="; ".join(filter(None, (fault, real.hazard)))
        )
    flag = real.hazard
    if real.has_nan and real.written_share < SUSPECT_SHARE:
        flag = f"it seems to write only {real.written_share:.0%} of its output"
    if not real.is_compared:
        return CpuVerdict(detail=real.obstacle, flag=flag)
    return CpuVerdict(checked=True, detail="" if real.is_whole else "on a sample", flag=flag)


def _verdict_on_failure(
    real: Attempt, attempt: Attempt, smaller: SmallerTask, candidate: Script
) -> CpuVerdict:
    """Return the verdict on a candidate that is wrong at smaller sizes."""
    fault = f"with {smaller}, {attempt.fault}"
    if attempt.race:
        return CpuVerdict(checked=True, flag=f"{attempt.race}, and then, {fault}")
    has_same_fault = real.written_share < 1
    takes_any_size = not (attempt.has_nan or smaller.is_assumed_by(candidate.path))
    if has_same_fault or takes_any_size:
        return CpuVerdict(Status.WRONG_RESULT, checked=True, detail=fault)
    return CpuVerdict(checked=True, flag=fault)

"""Gathers the evidence on whether a host function's configuration computes the same as a trusted one.

The kernels that the two launch are paired and emulated. The function's own torch operations are not emulated,
so the CPU can show a configuration to be wrong, but never to be right. A GPU then compares the whole
function, on the inputs that `host_challenge` chooses.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from collectors.backends.examiner import Examiner
from collectors.backends.host.call import HostCall
from collectors.backends.host.on_cpu import launches_of
from collectors.backends.triton.recording import TritonRecording
from collectors.records.config import Config, config_key
from collectors.runtime.arguments import name_storages
from collectors.runtime.failures import CandidateFailed
from perfmodel.equivalence.evidence import Evidence, Hazard, Verdict, unknown
from perfmodel.equivalence.inputs import SHUFFLED, Challenge, DataUses, Inputs
from perfmodel.equivalence.judge import CANNOT_FOLLOW, Judge

NEEDS_GPU = unknown("changes what the host does")


def host_evidence(
    examiner: Examiner, call_digest: str, call: HostCall, config: Config, against: Config, declared: bool
) -> Evidence:
    """Compare `config` with `against`. `declared` values, from `tuner.param`, may select other code.

    A kernel that only gives other values refutes nothing, since the function may combine them differently.
    """
    try:
        trusted_launches = launches_of(call, against).recordings
        new_launches = launches_of(call, config).recordings
        prefetch_hazard = ""
        for position, trusted, new in _counterparts(trusted_launches, new_launches):
            judge = examiner.judge((call_digest, config_key(against), position), trusted.emulated, {})
            evidence = _launch_evidence(judge, trusted, new, declared)
            if evidence.verdict == Verdict.DIFFERENT and evidence.hazard != Hazard.ANSWER:
                return evidence
            prefetch_hazard = prefetch_hazard or evidence.prefetch_hazard
        return replace(NEEDS_GPU, prefetch_hazard=prefetch_hazard)
    except (CandidateFailed, *CANNOT_FOLLOW):
        return NEEDS_GPU


def host_challenge(examiner: Examiner, call_digest: str, call: HostCall) -> Challenge:
    """Return the telling inputs of the function's launches, for the buffers that are its arguments.

    An integer argument that no kernel reads is shuffled, since torch may index with it.
    """
    challenges = []
    with suppress(CandidateFailed, *CANNOT_FOLLOW):
        recordings, argument_names, _ = launches_of(call, {})
        for position, (recording, names) in enumerate(zip(recordings, argument_names, strict=True)):
            judge = examiner.judge((call_digest, config_key({}), position), recording.emulated, {})
            challenges.append(judge.challenge().renamed(names))
    uses = {use.name: use for challenge in challenges for use in challenge.uses.buffers}
    inputs = [inputs for challenge in challenges for inputs in challenge.inputs]
    tensors = name_storages(call.arguments).values()
    shuffled = tuple(name for name, tensor in tensors if not (tensor.is_floating_point() or name in uses))
    if shuffled:
        inputs.append(Inputs(SHUFFLED))
    return Challenge(DataUses(tuple(uses.values())), tuple(dict.fromkeys(inputs)), shuffled)


def _counterparts(
    trusted_launches: Sequence[TritonRecording], new_launches: Sequence[TritonRecording]
) -> Iterator[tuple[int, TritonRecording, TritonRecording]]:
    """Pair the launches of each kernel in order, and yield each pair with the trusted launch's position.

    A block size may make the host choose other kernels, as when a row now fits in one block. Those have no
    counterpart, and only the GPU checks them.
    """
    unpaired = list(new_launches)
    for position, trusted in enumerate(trusted_launches):
        kernels = [new.launch.kernel for new in unpaired]
        if trusted.launch.kernel in kernels:
            yield position, trusted, unpaired.pop(kernels.index(trusted.launch.kernel))


def _launch_evidence(
    judge: Judge, trusted: TritonRecording, new: TritonRecording, declared: bool
) -> Evidence:
    """Compare one pair of launches. Their outputs can be compared only if their inputs are the same."""
    if trusted.launch.key == new.launch.key:
        return judge.evidence(judge.baseline)
    if _have_same_data(trusted, new):
        return judge.evidence(new.emulated({}), compares_structure=not declared)
    return judge.evidence_without_values(new.emulated({}), compares_structure=not declared)


def _have_same_data(first: TritonRecording, second: TritonRecording) -> bool:
    """Return whether two launches get buffers of the same sizes, with the same integers in them."""
    first_buffers = list(first.buffers.values())
    second_buffers = list(second.buffers.values())
    if first_buffers != second_buffers:
        return False
    pairs = zip(first_buffers, second_buffers, strict=True)
    return all(np.array_equal(left.contents, right.contents) for left, right in pairs)  # type: ignore[arg-type]

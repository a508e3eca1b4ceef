"""Gathers the evidence on a host function's configuration, from the launches that it makes.

The function's own torch operations are not emulated, so the CPU can show such a configuration to be wrong,
but never to be right. A GPU compares the whole function on the inputs that `host_challenge` chooses.
"""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from collectors.backends.examiner import Examiner
from collectors.backends.host.builder import launches_of
from collectors.backends.host.call import HostCall
from collectors.backends.triton.builder import emulated
from collectors.backends.triton.recording import Recording
from collectors.records.config import Config, config_key
from collectors.runtime.arguments import name_storages
from collectors.runtime.failures import CandidateFailed
from perfmodel.equivalence.evidence import Evidence, Hazard, Verdict, unknown
from perfmodel.equivalence.inputs import SHUFFLED, Challenge, DataUses, Inputs
from perfmodel.equivalence.judge import CANNOT_FOLLOW, Judge

NEEDS_GPU = unknown("changes what the host does")


def host_evidence(
    examiner: Examiner, launch: Hashable, host: HostCall, config: Config, against: Config, declared: bool
) -> Evidence:
    """`declared` says that `tuner.param` offers the values, which may then select other code."""
    try:
        before = launches_of(host, against).recordings
        after = launches_of(host, config).recordings
        prefetch_hazard = ""
        for position, old, new in _counterparts(before, after):
            judge = _judge(examiner, (launch, config_key(against), position), old)
            evidence = _launch_evidence(judge, old, new, declared)
            prefetch_hazard = prefetch_hazard or evidence.prefetch_hazard
            if evidence.verdict == Verdict.DIFFERENT and evidence.hazard != Hazard.ANSWER:
                return evidence
        return replace(NEEDS_GPU, prefetch_hazard=prefetch_hazard)
    except (CandidateFailed, *CANNOT_FOLLOW):
        return NEEDS_GPU


def _counterparts(
    before: Sequence[Recording], after: Sequence[Recording]
) -> Iterator[tuple[int, Recording, Recording]]:
    """Pair the launches of each kernel in order, with the first one's position.

    A block size may make the host choose other kernels, as when a row now fits in one block. Those have no
    counterpart, and only the GPU checks them.
    """
    unpaired = list(after)
    for position, old in enumerate(before):
        kernels = [new.launch.kernel for new in unpaired]
        if old.launch.kernel in kernels:
            yield position, old, unpaired.pop(kernels.index(old.launch.kernel))


def host_challenge(examiner: Examiner, launch: Hashable, host: HostCall) -> Challenge:
    """Return the telling inputs of the function's launches, for the buffers that are its arguments."""
    challenges = []
    with suppress(CandidateFailed, *CANNOT_FOLLOW):
        recordings, argument_names, _ = launches_of(host, {})
        for position, (recording, names) in enumerate(zip(recordings, argument_names, strict=True)):
            challenges.append(_judge(examiner, (launch, (), position), recording).challenge().renamed(names))
    uses = {use.name: use for challenge in challenges for use in challenge.uses.buffers}
    inputs = dict.fromkeys(inputs for challenge in challenges for inputs in challenge.inputs)
    tensors = name_storages(host.arguments).values()
    shuffled = tuple(name for name, tensor in tensors if not (tensor.is_floating_point() or name in uses))
    inputs |= {Inputs(SHUFFLED): None} if shuffled else {}
    return Challenge(DataUses(tuple(uses.values())), tuple(inputs), shuffled)


def _judge(examiner: Examiner, key: Hashable, recording: Recording) -> Judge:
    return examiner.judge(key, lambda tiling: emulated(recording, tiling), {})


def _launch_evidence(judge: Judge, old: Recording, new: Recording, declared: bool) -> Evidence:
    if old.launch.key == new.launch.key:
        return judge.evidence(judge.baseline)
    if _same_data(old, new):
        return judge.evidence(emulated(new, {}), compares_structure=not declared)
    return judge.evidence_without_values(emulated(new, {}), compares_structure=not declared)


def _same_data(old: Recording, new: Recording) -> bool:
    """Return whether two launches get buffers of the same sizes, with the same integers in them."""
    before = list(old.buffers.values())
    after = list(new.buffers.values())
    pairs = zip(before, after, strict=False)
    return before == after and all(np.array_equal(one.contents, other.contents) for one, other in pairs)  # type: ignore[arg-type]

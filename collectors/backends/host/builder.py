"""Analyses and compiles a host function's configuration, by calling the function on the CPU."""

import os
from typing import Any, NamedTuple

from collectors.backends.host.call import HostCall, HostResult
from collectors.backends.triton.builder import analyse_tiling, build
from collectors.backends.triton.call import TritonCall
from collectors.backends.triton.hooks import intercept_launches
from collectors.backends.triton.recording import MAX_INTEGER_BYTES, Recording, record
from collectors.fake_gpu.fake_cuda import tensors_on_cpu
from collectors.fake_gpu.lazy_tensors import untouched_storage
from collectors.records.config import Config
from collectors.records.outcomes import Analysis, Build, HostStep, Status
from collectors.records.script import Script
from collectors.runtime.arguments import onto_new_storages, outer_names, storage_bytes, tensors_in
from collectors.runtime.failures import CandidateFailed, failing_as
from collectors.runtime.identify import key_of
from collectors.runtime.torch_api import without_modes
from hardware_specs import GpuSpec
from perfmodel.equivalence.summation import Summation

TELLTALE_OPTIONS = {"num_warps": 2, "num_stages": 7}


def on_cpu(host: HostCall) -> HostCall:
    """A copy that holds none of the script's tensors. It keeps integers and small floats, which may route."""

    def storage_for(tensor: Any) -> Any:
        storage = tensor.untyped_storage()
        limit = MAX_INTEGER_BYTES // (16 if tensor.is_floating_point() else 1)
        if storage.nbytes() > limit or hasattr(storage, "not_computed"):
            return untouched_storage(storage.nbytes())
        return storage_bytes(tensor).to("cpu", copy=True).untyped_storage()

    with without_modes():
        return host.with_tensors(onto_new_storages(storage_for))


def analyse_host(host: HostCall, config: Config) -> Analysis:
    """A function that cannot run without a GPU gets no forecast.

    One analysis serves all compiler options, so it notes which launches take those that it is handed.
    """
    try:
        recordings, _, outcome = launches_of(host, {**TELLTALE_OPTIONS, **config})
    except CandidateFailed as failure:
        return Analysis(detail=f"it does not run on the CPU ({failure})")
    steps, handed = [], {(name, value) for name, value in TELLTALE_OPTIONS.items() if name in outcome.asked}
    for recording in recordings:
        if not (analysis := analyse_tiling(recording, {})).workload:
            return analysis
        steps.append(HostStep(analysis.workload, dict(recording.launch.options.items() - handed)))
    if not steps:
        return Analysis(detail="it launches no kernel")
    first, *further = steps
    return Analysis(
        workload=first.workload, options=first.options, further=tuple(further), returned=outcome.outline
    )


def build_host(host: HostCall, config: Config, gpu: GpuSpec) -> Build:
    """The first launch that is refused, or else the facts of the first, which its analysis is of."""
    try:
        recordings = launches_of(host, config).recordings
        builds = [build(recording, {}, gpu) for recording in recordings]
    except CandidateFailed:  # As in `analyse_host`, the GPU will tell.
        return Build()
    refused = (built for built in builds if built.status != Status.OK)
    sizes = [buffer.size_bytes for recording in recordings for buffer in recording.buffers.values()]
    summation = Summation(other=repr(([built.summation for built in builds], sizes)))
    return next(refused, Build(facts=builds[0].facts if builds else None, summation=summation))


class HostLaunches(NamedTuple):
    recordings: list[Recording]
    argument_names: list[dict[str, str]]
    """For each launch, the function's own argument behind each of the kernel's buffers that is one."""
    outcome: HostResult


def launches_of(host: HostCall, config: Config) -> HostLaunches:
    """Call the function on the CPU, and skip its kernels. Raises CandidateFailed."""
    recordings: list[Recording] = []
    argument_names: list[dict[str, str]] = []
    fresh = on_cpu(host)  # The function may update its arguments.

    def note(call: TritonCall, _: Any) -> None:
        with without_modes():
            recordings.append(record(call, key_of(call), Script(os.devnull)))
            argument_names.append(outer_names(call.arguments, fresh.arguments))
            for tensor in tensors_in(*call.arguments.values()):
                tensor.untyped_storage().passed_to_skipped_launch = True

    intercept_launches(note)
    with failing_as(Status.CRASH), tensors_on_cpu():
        return HostLaunches(recordings, argument_names, fresh.run(config))

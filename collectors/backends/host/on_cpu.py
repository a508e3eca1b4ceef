"""Calls a host function on the CPU, to see which kernels a configuration launches. None of them runs."""

import os
from collections.abc import Callable
from typing import NamedTuple

import torch

from collectors.backends.host.call import HostCall, HostResult
from collectors.backends.triton.call import TritonCall
from collectors.backends.triton.hooks import intercept_launches
from collectors.backends.triton.recording import TritonRecording, record
from collectors.fake_gpu.fake_cuda import tensors_on_cpu
from collectors.fake_gpu.lazy_tensors import untouched_storage
from collectors.records.config import Config
from collectors.records.outcomes import Status
from collectors.records.script import Script
from collectors.runtime.arguments import Tensor, onto_new_storages, outer_names, storage_bytes, tensors_in
from collectors.runtime.buffers import MAX_INTEGER_BYTES, note_skipped_launch
from collectors.runtime.failures import failing_as
from collectors.runtime.torch_api import without_modes

MAX_FLOAT_BYTES = MAX_INTEGER_BYTES // 16
"""Float tensors up to this size keep their contents, since they may be a router's scores."""


class HostLaunches(NamedTuple):
    """The launches and the result of one run of a host function on the CPU."""

    recordings: list[TritonRecording]
    argument_names: list[dict[str, str]]
    """For each launch, the function's own argument behind each of the kernel's buffers that is one."""
    outcome: HostResult


def copy_to_cpu(call: HostCall) -> HostCall:
    """Return a copy that holds none of the script's tensors. Only integers and small floats are kept."""

    def storage_for(tensor: Tensor) -> torch.UntypedStorage:
        storage = tensor.untyped_storage()
        limit_bytes = MAX_FLOAT_BYTES if tensor.is_floating_point() else MAX_INTEGER_BYTES
        if storage.nbytes() > limit_bytes or hasattr(storage, "not_computed"):
            return untouched_storage(storage.nbytes())
        return storage_bytes(tensor).to("cpu", copy=True).untyped_storage()

    with without_modes():
        return call.with_tensors(onto_new_storages(storage_for))


def launches_of(call: HostCall, config: Config) -> HostLaunches:
    """Run a function in a configuration, and record its kernels' launches. Raises CandidateFailed."""
    recordings: list[TritonRecording] = []
    argument_names: list[dict[str, str]] = []
    copy = copy_to_cpu(call)  # The function may update its arguments.

    def record_and_skip(kernel_call: TritonCall, _: Callable[[], object]) -> None:
        with without_modes():
            recordings.append(record(kernel_call, kernel_call.key(), Script(os.devnull)))
            argument_names.append(outer_names(kernel_call.arguments, copy.arguments))
            note_skipped_launch(tensors_in(*kernel_call.arguments.values()))

    intercept_launches(record_and_skip)
    with failing_as(Status.CRASH), tensors_on_cpu():
        outcome = copy.run(config)
    return HostLaunches(recordings, argument_names, outcome)

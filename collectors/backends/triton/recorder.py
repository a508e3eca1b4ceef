"""Keeps a script's distinct calls of Triton kernels. With no GPU, it skips each launch."""

import threading
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch

from collectors.backends.backend import CallRecorder, CaptureLog, TooManyLaunches
from collectors.backends.data_kinds import DataKinds, tensor_names
from collectors.backends.triton.call import TritonCall
from collectors.backends.triton.data_integers import steering_tensors
from collectors.backends.triton.identity import family_of
from collectors.backends.triton.inductor import is_generated
from collectors.backends.triton.launcher import Launcher
from collectors.backends.triton.recording import TritonRecording, record
from collectors.backends.triton.shape_sample import ShapeSample
from collectors.records.call_key import CallKey
from collectors.records.launch import ALL_KEPT
from collectors.runtime import triton_api
from collectors.runtime.arguments import tensors_in
from collectors.runtime.buffers import note_skipped_launch
from collectors.runtime.torch_api import without_modes
from collectors.runtime.triton_api import CompiledKernel

MAX_FAMILIES = 2000
"""The most launches that may differ in more than their sizes."""


class TritonRecorder(CallRecorder):
    """A handler for `intercept_launches`. Scripts may launch from several threads."""

    def __init__(self, log: CaptureLog) -> None:
        self._log = log
        self._recordings: dict[str, TritonRecording] = {}
        self._families: dict[str, ShapeSample] = defaultdict(ShapeSample)
        self._data: dict[str, DataKinds[TritonRecording]] = {}
        self._steering_tensors: dict[str, set[str]] = {}
        """For each family, the tensors whose contents bear on a call's time."""
        self._lock = threading.RLock()

    def recordings(self) -> dict[str, TritonRecording]:
        recordings = {}
        for call_digest, first in list(self._recordings.items()):
            data = self._data[call_digest]
            launch = replace(first.launch, data_kinds=data.reported())
            recordings[call_digest] = replace(data.steady() or first, launch=launch)
        for sample in self._families.values():
            for call_digest in sample.standing_in:
                recording = recordings[call_digest]
                recordings[call_digest] = replace(recording, launch=replace(recording.launch, stands_in=True))
        return recordings

    def warnings(self) -> list[str]:
        consequence = "Some are kept, and each other is counted with the nearest."
        crowded = [sample.kernel for sample in self._families.values() if sample.standing_in]
        return [f"{kernel} is called at over {ALL_KEPT} sizes. {consequence}" for kernel in crowded]

    def __call__(self, call: TritonCall, launch: Callable[[], CompiledKernel]) -> CompiledKernel | None:
        """Record a call and make it. A call that raises is not recorded, as an autotuner may try another."""
        with self._lock:
            with without_modes():
                recording, is_new = self._recording_for(call)
            with triton_api.detect_disk_faults():
                compiled = launch() if self._log.on_gpu else None
            if recording:
                in_host = self._log.count_kernel_call(recording.launch.call_digest)
                if is_new:
                    self._keep(replace(recording, launch=recording.launch.with_details(in_host=in_host)))
            return compiled

    def _recording_for(self, call: TritonCall) -> tuple[TritonRecording | None, bool]:
        """Return the recording that a call counts under, and whether that is new. An empty grid has none."""
        key = call.key()
        tensors = tensors_in(*call.arguments.values())
        self._log.note_tensors(tensors)
        recording = self._recordings.get(key.digest)
        recording = recording or self._families[family_of(call, key)].stand_in(call, key, self._log.script)
        is_new = recording is None
        if recording is None:
            _, grid = Launcher(call, {}).resolve(with_hooks=False)
            if min(grid) < 1:
                return None, False
            recording = self._new_recording(call, key)
            self._data[key.digest] = DataKinds(self._tensors_that_steer(recording))
            self._data[key.digest].note(call, keep=lambda: recording)
        elif recording.stands_for(key):
            self._data[recording.launch.call_digest].note(call, keep=partial(recording.with_data_of, call))
        if not self._log.on_gpu:
            note_skipped_launch(tensors)
        return recording, is_new

    def _new_recording(self, call: TritonCall, key: CallKey) -> TritonRecording:
        in_graph = torch.cuda.is_current_stream_capturing()  # Reading a tensor would spoil the graph.
        recording = record(call, key, self._log.script, with_contents=not in_graph)
        if len(call.listed) > 1 and not self._log.on_gpu:
            recording.program({})  # It raises as a launch would, if a static assertion rules this one out.
        return replace(recording, launch=replace(recording.launch, in_graph=in_graph))

    def _tensors_that_steer(self, recording: TritonRecording) -> set[str]:
        """Leave floats out on a fake GPU, which has none, and in Inductor's code, which tests none."""
        call = recording.call
        family = recording.launch.family
        if family not in self._steering_tensors:
            names = tensor_names(
                call.arguments, with_floats=self._log.on_gpu and not is_generated(call.kernel)
            )
            self._steering_tensors[family] = names and names & steering_tensors(call)
        return self._steering_tensors[family]

    def _keep(self, recording: TritonRecording) -> None:
        self._recordings[recording.launch.call_digest] = recording
        self._families[recording.launch.family].add(recording)
        self._log.note_new(recording.launch)
        if len(self._families) > MAX_FAMILIES:
            raise TooManyLaunches(f"makes over {MAX_FAMILIES} launches that differ in more than their sizes")

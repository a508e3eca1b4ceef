"""Keeps the distinct calls of host functions: those that use `tuner.param`, and those that we have marked."""

import os
import sys
from collections.abc import Iterable
from dataclasses import replace
from types import FrameType

from collectors.backends.backend import CallRecorder, CaptureLog
from collectors.backends.data_kinds import DataKinds, tensor_names
from collectors.backends.host.call import HostCall
from collectors.backends.host.counters import counters_of
from collectors.backends.host.on_cpu import copy_to_cpu
from collectors.backends.host.recording import HostRecording
from collectors.blame import our_code
from collectors.errors import InputError
from collectors.records.call_key import CallKey
from collectors.records.config import Setting
from collectors.records.launch import ALL_KEPT, Launch
from collectors.records.launch_details import HostDetails
from collectors.records.marks import MarkedFunction
from collectors.runtime.arguments import plain, shapes_of, tensors_in
from collectors.runtime.outlines import outline_of
from collectors.runtime.torch_api import without_modes


class HostRecorder(CallRecorder):
    """A listener for `tuner.param`. It notes each call and its values, and gives the default."""

    def __init__(self, log: CaptureLog) -> None:
        self._log = log
        self._recordings: dict[str, HostRecording] = {}
        self._data: dict[str, DataKinds[HostCall]] = {}
        self._counters: dict[str, tuple[str, ...]] = {}
        # The call that asked last. Its digest is empty if it is not recorded.
        self._frame_identity: tuple[int, int] | None = None
        self._call_digest = ""
        self._asked: set[str] = set()

    def recordings(self) -> dict[str, HostRecording]:
        recordings = {}
        for call_digest, first in self._recordings.items():
            data = self._data[call_digest]
            launch = first.launch.with_details(counters=self._counters_of(call_digest))
            launch = replace(launch, data_kinds=data.reported())
            recordings[call_digest] = HostRecording(launch, data.steady() or first.call)
        return recordings

    @our_code
    def __call__(
        self, frame: FrameType, name: str, values: Iterable[Setting], default: Setting | None
    ) -> Setting | None:
        choices = {*values, default}
        is_marked = choices == {None}
        if not is_marked and (len(set(map(type, choices))) > 1 or not plain({name: default})):
            raise InputError(
                f"the values of `tuner.param({name!r})` must be numbers, flags or words, of one kind."
            )
        # A new call may get the memory of the last one's frame, but it then asks for a name again.
        if _identity(frame) != self._frame_identity or name in self._asked:
            with without_modes():
                self._call_digest = self._note_call(frame, is_marked)
            self._frame_identity = _identity(frame)
            self._asked = set()
        self._asked.add(name)
        if default is not None:
            self._note_parameter(name, sorted(choices), default)  # type: ignore[arg-type]
        return default

    def note_inner(self, call_digest: str) -> bool:
        if not (self._call_digest and self._is_running()):
            return False
        launch = self._recordings[self._call_digest].launch
        if call_digest not in launch.details.inner:
            self._update(launch.with_details(inner=(*launch.details.inner, call_digest)))
        return True

    def _is_running(self) -> bool:
        """Return whether the call that asked last is on this thread's stack."""
        frame: FrameType | None = sys._getframe()
        while frame and _identity(frame) != self._frame_identity:
            frame = frame.f_back
        return frame is not None

    def _note_parameter(self, name: str, choices: list[Setting], default: Setting) -> None:
        launch = self._recordings[self._call_digest].launch
        constants = {**launch.constants, name: default}
        self._update(replace(launch, constants=constants, choices={**launch.choices, name: tuple(choices)}))

    def _update(self, launch: Launch) -> None:
        self._recordings[launch.call_digest] = replace(self._recordings[launch.call_digest], launch=launch)

    def _note_call(self, frame: FrameType, is_marked: bool) -> str:
        """Count a call and return its digest. A marked call that is unrepeatable or surplus gets none."""
        call = HostCall.of(frame)
        marks = self._marks_of(frame)
        if is_marked and not (marks and call.is_self_contained):
            return ""
        call_digest = self._digest_for(call.key())
        if call_digest not in self._recordings:
            kept = sum(recording.launch.kernel == call.name for recording in self._recordings.values())
            if is_marked and kept >= ALL_KEPT:
                return ""
            self._recordings[call_digest] = HostRecording(self._describe(call, marks), copy_to_cpu(call))
            self._data[call_digest] = DataKinds(tensor_names(call.arguments, with_floats=False))
            self._log.note_new(self._recordings[call_digest].launch)
        self._data[call_digest].note(call, keep=lambda: copy_to_cpu(call))
        self._log.count_call(call_digest)
        return call_digest

    def _digest_for(self, key: CallKey) -> str:
        """Return the digest of the recorded call that differs only in its counters, or else the key's own."""
        if key.digest in self._recordings:
            return key.digest
        for call_digest, recording in self._recordings.items():
            known = recording.launch.key
            counters = self._counters_of(call_digest) if known.source == key.source else ()
            if counters and known.differs_only_in(key, counters):
                return call_digest
        return key.digest

    def _counters_of(self, call_digest: str) -> tuple[str, ...]:
        """Return the counters of a recorded call that has ended."""
        if call_digest not in self._counters:
            host = self._recordings[call_digest]
            kernels = [self._log.recording_of(inner) for inner in host.launch.details.inner]
            self._counters[call_digest] = counters_of(host, kernels)
        return self._counters[call_digest]

    def _marks_of(self, frame: FrameType) -> MarkedFunction | None:
        place = os.path.basename(frame.f_code.co_filename), frame.f_code.co_qualname
        marked = self._log.script.marked
        return next((marks for marks in marked if (marks.file_name, marks.function) == place), None)

    def _describe(self, call: HostCall, marks: MarkedFunction | None) -> Launch:
        code = call.function.__code__
        identity = call.identity()
        return Launch(
            script=self._log.script,
            key=call.key(),
            details=HostDetails(marked=marks),
            kernel=call.name,
            source=f"{code.co_filename}:{code.co_firstlineno}",
            tensors=shapes_of(tensors_in(*call.arguments.values())),
            scalars=", ".join(f"{name}={value}" for name, value in plain(call.arguments).items()),
            family=identity.family,
            sizes=identity.sizes,
            outline=outline_of(call.arguments),
        )


def _identity(frame: FrameType) -> tuple[int, int]:
    """Identify a frame without holding it, which would keep its tensors alive."""
    return id(frame), id(frame.f_code)

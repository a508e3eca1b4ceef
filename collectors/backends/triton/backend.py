"""The Triton backend, in a child process that runs the user's script."""

from dataclasses import replace

from collectors.backends.backend import Backend, CallHandler, CallRecorder, CaptureLog, LiveCall
from collectors.backends.triton.call import TritonCall
from collectors.backends.triton.hooks import intercept_launches
from collectors.backends.triton.recorder import TritonRecorder
from collectors.backends.triton.recording import makes
from collectors.records.launch import Launch
from collectors.runtime.arguments import to_copies


class TritonBackend(Backend):
    """Hooks Triton's autotuners, heuristics and kernels, and those that `torch.compile` generates."""

    takes_snapshots = True

    def start_recording(self, log: CaptureLog) -> CallRecorder:
        recorder = TritonRecorder(log)
        intercept_launches(recorder)
        return recorder

    def intercept(self, handler: CallHandler) -> None:
        intercept_launches(handler)

    def as_launch(self, call: LiveCall, launch: Launch) -> LiveCall | None:
        if not isinstance(call, TritonCall):
            return None
        captured = call.as_captured(launch)
        return captured if makes(captured, launch) else None

    def snapshot(self, call: LiveCall) -> LiveCall:
        assert isinstance(call, TritonCall)
        return call.frozen(to_copies())

    def from_snapshot(self, snapshot: LiveCall, launch: Launch) -> LiveCall:
        assert isinstance(snapshot, TritonCall)
        return replace(snapshot, grid_terms=launch.details.grid_terms)

"""The backend of host functions, in a child process that runs the user's script."""

from collections.abc import Iterable
from types import FrameType

from collectors.backends.backend import Backend, CallHandler, CallRecorder, CaptureLog, LiveCall
from collectors.backends.host.call import HostCall
from collectors.backends.host.params import listen
from collectors.backends.host.recorder import HostRecorder
from collectors.records.config import Setting
from collectors.records.launch import Launch


class HostBackend(Backend):
    """Sees a host function's call when the function asks for a value, through `tuner.param` or a mark."""

    def start_recording(self, log: CaptureLog) -> CallRecorder:
        recorder = HostRecorder(log)
        listen(recorder)
        return recorder

    def intercept(self, handler: CallHandler) -> None:
        def show_call(
            frame: FrameType, name: str, values: Iterable[Setting], default: Setting | None
        ) -> Setting | None:
            handler(HostCall.of(frame), lambda: None)
            return default

        listen(show_call)

    def as_launch(self, call: LiveCall, launch: Launch) -> LiveCall | None:
        if not (isinstance(call, HostCall) and call.name == launch.kernel):
            return None
        return call if launch.key.differs_only_in(call.key(), launch.details.counters) else None

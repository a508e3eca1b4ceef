"""The backend of CUDA and HIP kernels, in a child process that runs the user's script."""

from dataclasses import replace

from collectors.backends.backend import Backend, CallHandler, CallRecorder, CaptureLog, LiveCall
from collectors.backends.cuda.call import CudaCall, intercept_kernels
from collectors.backends.cuda.recorder import CudaRecorder
from collectors.records.launch import Launch


class CudaBackend(Backend):
    """Sees the launches of CuPy, Kernel Tuner's `tune_kernel`, torch's extensions and problem files."""

    def start_recording(self, log: CaptureLog) -> CallRecorder:
        recorder = CudaRecorder(log)
        intercept_kernels(recorder)
        return recorder

    def intercept(self, handler: CallHandler) -> None:
        intercept_kernels(lambda call: handler(call, lambda: None))

    def as_launch(self, call: LiveCall, launch: Launch) -> LiveCall | None:
        if not (isinstance(call, CudaCall) and call.key() == launch.key):
            return None
        on_gpu = call.with_tensors(lambda tensor: tensor.cuda())  # Kernel Tuner's arguments are on the host.
        return replace(on_gpu, scalings=launch.details.scalings)

"""The role of a capture host: it runs scripts once and keeps their launches, without their tensors.

Its children are compilers, which so hold the live kernels. It never runs a candidate, so it never faults.
"""

import gc
from collections.abc import Callable
from functools import partial
from multiprocessing.connection import Connection

from collectors.backends.backend import Recording
from collectors.capture.gated_recorder import GatedRecorder
from collectors.capture.gpu_allocations import USAGE
from collectors.capture.recorder import Recorder
from collectors.capture.script import sources_beside
from collectors.fake_gpu import fake_cuda
from collectors.inputs.watcher import watch_inputs
from collectors.measure import gpu_memory
from collectors.process.requests import CaptureReport, CaptureScripts, Fork
from collectors.records.completeness import Completeness
from collectors.roles.compiler import CompilerRole
from collectors.roles.role import ForkingRole, Handlers, Role
from collectors.runtime import triton_api
from hardware_specs import GpuSpec


class CaptureHostRole(ForkingRole):
    """Answers one `CaptureScripts`, and then forks compilers."""

    _gpu: GpuSpec
    _recordings: dict[str, Recording]

    def handlers(self) -> Handlers:
        return super().handlers() | {CaptureScripts: self.capture}

    def child_role(self, request: Fork) -> Callable[[Connection], Role]:
        return partial(CompilerRole, recordings=self._recordings, gpu=self._gpu)

    def capture(self, request: CaptureScripts) -> CaptureReport:
        if request.journal:
            watch_inputs(request.journal)
        if not request.on_gpu:
            fake_cuda.install_fake_gpu(request.gpu)
        recorder_class = GatedRecorder if request.scripts[0].gated else Recorder
        recorder = recorder_class(request.gpu, request.on_gpu, request.with_operators, request.patience_s)
        failures = [recorder.follow(script) for script in request.scripts]
        if request.journal:
            request.journal.end_script()
        self._gpu = request.gpu
        self._recordings = recorder.recordings()
        triton_api.pin_target()
        if request.on_gpu:
            gpu_memory.release_large_tensors()
        gc.freeze()  # The compilers then share these objects' memory, as they never sift them.
        return CaptureReport(
            launches=recorder.launches(),
            warnings=tuple(recorder.warnings),
            sources=tuple(sources_beside(request.scripts[0])),
            failure=failures[-1],
            operators=tuple((*operator, calls) for operator, calls in recorder.log.operators.items()),
            unmodelled=dict(recorder.log.unmodelled),
            peak_bytes=USAGE.peak_bytes,
            steps=recorder.steps,
            task_bytes=recorder.task_bytes,
            cut_short_s=max(recorder.cut_short_s.values(), default=None),
            completeness=recorder.completeness() if isinstance(recorder, GatedRecorder) else Completeness(),
        )

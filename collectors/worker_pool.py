"""The child processes of one command, and the scripts that they capture.

To capture a script is to run it in a child, and keep its distinct launches there. That child, the capture
host, then forks the compilers that analyse and build configurations of those launches.
"""

import math
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from types import TracebackType
from typing import Self

from collectors.compile.parallel import ParallelCompiler, usable_cores
from collectors.errors import InputError, ScriptError
from collectors.inputs.journal import current_journal
from collectors.process.requests import (
    CAPTURE_HOST,
    CPU_CHECKER,
    PROBE,
    CaptureReport,
    CaptureScripts,
    CheckOnCpu,
    CheckReference,
    DescribeMachine,
    RunMicrobenchmarks,
)
from collectors.process.worker import Worker, WorkerDied, WorkerTimeout, as_failure, new_fork_server
from collectors.records.launch import Launch
from collectors.records.machine import Machine
from collectors.records.outcomes import CpuVerdict, Measurement
from collectors.records.script import Script
from hardware_specs import GpuSpec

REFERENCE_CHECK_TIMEOUT_S = 300.0
PATIENCE_S = 30.0
PATIENCE_SHARE = 0.2
"""A script may repeat its launches for so long, or for this share of the time left if that is less."""


@dataclass(frozen=True)
class Capture(CaptureReport):
    """The findings of running some scripts, with the compiler that holds their launches."""

    compiler: ParallelCompiler

    def close(self) -> None:
        """End the capture host and its compilers."""
        self.compiler.close()
        self.compiler.host.close()


def only_kernel(capture: Capture, kernel: str | None) -> Capture:
    """Keep a kernel's launches, and the calls of a function that is marked for it. None keeps all."""
    if not kernel:
        return capture
    chosen = tuple(launch for launch in capture.launches if _is_for(launch, kernel))
    if not chosen:
        names = ", ".join(dict.fromkeys(launch.kernel for launch in capture.launches))
        warnings = "".join(f" {warning}" for warning in capture.warnings)
        raise InputError(f"the script launches no kernel named {kernel!r}. It launches: {names}.{warnings}")
    return replace(capture, launches=chosen)


def _is_for(launch: Launch, kernel: str) -> bool:
    marked = launch.details.marked
    return launch.kernel == kernel or (marked is not None and marked.kernel == kernel)


class WorkerPool:
    """The owner of one command's child processes. It ends them all on leaving a `with` block."""

    def __init__(
        self, gpu_index: int | None = None, deadline: float = math.inf, fork_server: Worker | None = None
    ) -> None:
        self.fork_server = fork_server or new_fork_server()
        self.deadline = deadline
        """The `time.monotonic()` after which a script is no longer waited for."""
        self._gpu_index = gpu_index
        self._compilers: list[ParallelCompiler] = []
        self._journal = current_journal()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        self.fork_server.close()  # Its descendants die with it, even those in the middle of a request.
        self.release()

    def release(self) -> None:
        """End the processes of all captures so far."""
        while self._compilers:
            compiler = self._compilers.pop()
            if self._journal and compiler.has_lost_a_child:
                self._journal.rule_out("a compiler crashed or hung")
            compiler.close()
            compiler.host.close()

    def machine(self, probe_gpu: bool = True, gpu_index: int | None = None) -> Machine:
        """Describe the installed versions, and with `probe_gpu`, the GPU."""
        probe = self.fork_server.fork(PROBE, self._gpu_index if gpu_index is None else gpu_index)
        machine = probe.call(DescribeMachine(probe_gpu))
        probe.connection.close()  # It leaves by itself, which takes a while with a GPU open.
        return machine

    def microbenchmarks(self, gpu: GpuSpec) -> dict[str, float]:
        """Measure the local GPU's latencies and sustained rates. `gpu` sizes the probes."""
        with closing(self.fork_server.fork(PROBE)) as probe:
            return probe.call(RunMicrobenchmarks(gpu))

    def check_reference(self, candidate: Script, reference: Script | None) -> Measurement:
        """Run a whole implementation on the GPU, in a process of its own."""
        with closing(self.fork_server.fork(PROBE, self._gpu_index)) as probe:
            try:
                return probe.call(CheckReference(candidate, reference), REFERENCE_CHECK_TIMEOUT_S)
            except (WorkerDied, WorkerTimeout) as error:
                return as_failure(error)

    def check_on_cpu(self, candidate: Script, reference: Script, gpu: GpuSpec) -> CpuVerdict:
        """Emulate a whole implementation, in a process of its own."""
        with closing(self.fork_server.fork(CPU_CHECKER)) as checker:
            try:
                return checker.call(CheckOnCpu(candidate, reference, gpu), REFERENCE_CHECK_TIMEOUT_S)
            except (WorkerDied, WorkerTimeout) as error:
                return CpuVerdict(detail=str(error))

    def capture(
        self, script: Script, gpu: GpuSpec, on_gpu: bool, kernel: str | None = None, operators: bool = False
    ) -> Capture:
        """Run a script, on the real GPU or on a fake `gpu`, and return its distinct launches of kernels."""
        return self.capture_all([script], gpu, on_gpu, kernel, operators=operators)

    def capture_all(
        self,
        scripts: Sequence[Script],
        gpu: GpuSpec,
        on_gpu: bool,
        kernel: str | None = None,
        hosts: bool = False,
        operators: bool = False,
    ) -> Capture:
        """Run several scripts in one process, so that their launches share compilers.

        `hosts` adds the calls that make other launches, and `operators` notes PyTorch's own operators.
        """
        host = self.fork_server.fork(CAPTURE_HOST, self._gpu_index)
        cores = max(1, usable_cores() - 1) if on_gpu else usable_cores()  # A GPU worker needs one.
        compiler = ParallelCompiler(host, cores)
        self._compilers.append(compiler)
        patience_s = min(PATIENCE_S, PATIENCE_SHARE * (self.deadline - time.monotonic()))
        if on_gpu and self._journal:
            self._journal.rule_out("the script runs on a real GPU")
        request = CaptureScripts(
            scripts, gpu, on_gpu, operators, patience_s, None if on_gpu else self._journal
        )
        try:
            report = self._run_scripts(host, request)
        except InputError:
            if self._journal:
                self._journal.rule_out("the script could not be captured")
            raise
        capture = Capture(**vars(report), compiler=compiler)
        launches = tuple(launch for launch in capture.launches if hosts or not launch.details.wraps_kernels)
        return only_kernel(replace(capture, launches=launches), kernel)

    def _run_scripts(self, host: Worker, request: CaptureScripts) -> CaptureReport:
        path = request.scripts[0].path
        try:
            return host.call(request, timeout_s=max(0.0, self.deadline - time.monotonic()))
        except WorkerTimeout:
            raise WorkerTimeout(f"the time was up before {path} had run. Raise --time-limit.") from None
        except WorkerDied as error:
            cure = "Check that it runs by itself, and that it ends without `os._exit` or `os.exec`."
            raise ScriptError(path, f"did not finish: {error}", cure) from None

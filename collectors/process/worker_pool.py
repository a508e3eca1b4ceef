"""The child processes of one command, and the scripts that they capture."""

import math
import time
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from types import TracebackType
from typing import Self

from msgspec import convert

from collectors.compile.parallel import ParallelCompiler, usable_cores
from collectors.errors import InputError, ScriptError
from collectors.process.worker import Worker, WorkerDied, WorkerTimeout, as_failure, new_fork_server
from collectors.records.launch import Launch
from collectors.records.machine import Machine
from collectors.records.outcomes import Measurement
from collectors.records.script import Script
from hardware_specs import GpuSpec
from perfmodel.operators.operator import Operator

REFERENCE_CHECK_TIMEOUT_S = 300.0


@dataclass(frozen=True)
class Capture:
    launches: tuple[Launch, ...]
    warnings: tuple[str, ...]
    compiler: ParallelCompiler
    sources: tuple[str, ...]
    """The files of the script and of the modules beside it."""
    failure: str
    """Why the script stopped early, if it did."""
    operators: tuple[tuple[str, Operator, float], ...]
    """PyTorch's own operators, with their names and numbers of calls, if they were asked for."""
    unmodelled: Mapping[str, int]
    peak_bytes: int
    """Of its tensors on the GPU, if operators were asked for."""
    steps: int
    """Its updates of the weights, if its `last_step` was asked for."""
    task_bytes: int
    """Of the inputs, weights and outputs of a model in KernelBench's format."""

    def close(self) -> None:
        self.compiler.close()
        self.compiler.host.close()


def only_kernel(capture: Capture, kernel: str | None) -> Capture:
    """Its launches, and the calls of a function marked for it. Raises InputError if there are none."""
    chosen = tuple(
        launch
        for launch in capture.launches
        if kernel in (None, launch.kernel, launch.details.marked and launch.details.marked.kernel)
    )
    if kernel and not chosen:
        names = ", ".join(dict.fromkeys(launch.kernel for launch in capture.launches))
        stopped = "".join(f" {warning}" for warning in capture.warnings)
        raise InputError(f"the script launches no kernel named {kernel!r}. It launches: {names}.{stopped}")
    return replace(capture, launches=chosen)


class WorkerPool:
    """Owns the child processes of one command, and ends them all on leaving a `with` block."""

    def __init__(
        self, gpu_index: int | None = None, deadline: float = math.inf, fork_server: Worker | None = None
    ) -> None:
        """`deadline`, on `time.monotonic`, bounds the wait for a script."""
        self.fork_server, self._gpu_index, self.deadline = (
            fork_server or new_fork_server(),
            gpu_index,
            deadline,
        )
        self._hosts: list[tuple[Worker, ParallelCompiler]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        self.fork_server.close()  # Its descendants die with it, even those in the middle of a request.
        self.release()

    def release(self) -> None:
        """End the processes of all captures so far."""
        while self._hosts:
            host, compiler = self._hosts.pop()
            compiler.close()
            host.close()

    def machine(self, probe_gpu: bool = True, gpu_index: int | None = None) -> Machine:
        probe = self.fork_server.fork_for(self._gpu_index if gpu_index is None else gpu_index)
        machine = convert(probe.call("machine", probe_gpu=probe_gpu), Machine)
        probe.connection.close()  # It leaves by itself, which takes a while with a GPU open.
        return machine

    def microbenchmarks(self, gpu: GpuSpec) -> dict[str, float]:
        """Measure the local GPU's latencies and sustained rates. `gpu` sizes the probes."""
        probe = self.fork_server.fork()
        figures: dict[str, float] = probe.call("microbenchmarks", gpu=gpu)
        probe.close()
        return figures

    def capture(
        self, script: Script, gpu: GpuSpec, on_gpu: bool, kernel: str | None = None, operators: bool = False
    ) -> Capture:
        """Run the script, on the real GPU or on a fake `gpu`, and return its distinct launches."""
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

        `hosts` adds the calls of functions that use `tuner.param`.
        """
        host = self.fork_server.fork_for(self._gpu_index)
        compiler = ParallelCompiler(host, max(1, usable_cores() - 1) if on_gpu else usable_cores())
        self._hosts.append((host, compiler))
        timeout_s = max(0.0, self.deadline - time.monotonic()) if self.deadline < math.inf else None
        try:
            reply = host.call(
                "capture",
                timeout_s,
                scripts=scripts,
                gpu=gpu,
                on_gpu=on_gpu,
                operators=operators,
            )
        except WorkerTimeout:
            raise WorkerTimeout(
                f"the time was up before {scripts[0].path} had run. Raise --time-limit."
            ) from None
        except WorkerDied as error:
            cure = "Check that it runs by itself, and that it ends without `os._exit` or `os.exec`."
            raise ScriptError(scripts[0].path, f"did not finish: {error}", cure) from None
        capture = convert(reply | {"compiler": compiler}, Capture)
        launches = [launch for launch in capture.launches if hosts or not launch.is_host]
        return only_kernel(replace(capture, launches=tuple(launches)), kernel)

    def check_reference(self, candidate: Script, reference: Script | None) -> Measurement:
        """Run a whole implementation on the GPU, in a process of its own."""
        with closing(self.fork_server.fork_for(self._gpu_index)) as worker:
            try:
                reply = worker.call(
                    "check_reference", REFERENCE_CHECK_TIMEOUT_S, candidate=candidate, reference=reference
                )
            except (WorkerDied, WorkerTimeout) as error:
                return as_failure(error)
        return convert(reply, Measurement)

"""Runs a user's script in a child process and finds its launches."""

import math
import os
import re
import time
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from types import TracebackType
from typing import Self

from msgspec import convert

from collectors.compile.parallel import Compiler, usable_cores
from collectors.errors import InputError, RunError
from collectors.launch import Launch, Measurement, Script
from collectors.process.worker import ForkServer, Worker, WorkerDied, WorkerTimeout, as_failure
from hardware_specs import GpuSpec
from perfmodel.operators.operator import Operator

REFERENCE_CHECK_TIMEOUT_S = 300.0
MAX_SCRIPT_BYTES = 32 * 2**20


@dataclass(frozen=True)
class Machine:
    triton_version: str
    gpu_name: str | None = None
    """As its driver gives it. None if there is no usable GPU."""
    target: str = ""
    sm_count: int = 0
    l2_bytes: int = 0
    dram_bytes: int = 0
    torch_version: str = ""
    driver_version: str = ""


@dataclass(frozen=True)
class Capture:
    launches: tuple[Launch, ...]
    warnings: tuple[str, ...]
    compiler: Compiler
    sources: tuple[str, ...]
    """The files of the script and of the modules beside it."""
    failure: str
    """Why the script stopped early, if it did."""
    operators: tuple[tuple[str, Operator, float], ...]
    """PyTorch's own, with their names and calls, if they were asked for."""
    unmodelled: Mapping[str, int]

    def close(self) -> None:
        self.compiler.close()
        self.compiler.host.close()


class WorkerPool:
    """Owns the child processes of one command, and ends them all on leaving a `with` block."""

    def __init__(self, gpu_index: int | None = None, deadline: float = math.inf) -> None:
        """`deadline` bounds the wait for a script."""
        self.fork_server, self._gpu_index, self.deadline = ForkServer(), gpu_index, deadline
        self._hosts: list[tuple[Worker, Compiler]] = []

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
        probe.close()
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
        """Run the script, on the real GPU or on a stand-in for `gpu`, and return its distinct launches."""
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
        """Run several in one process, so that their launches share compilers.

        `hosts` adds the calls of functions that use `tuner.param`.
        """
        host = self.fork_server.fork_for(self._gpu_index)
        compiler = Compiler(host, max(1, usable_cores() - 1) if on_gpu else usable_cores())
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
            raise RunError(f"the time was up before {scripts[0].path} had run. Raise --time-limit.") from None
        except WorkerDied as error:
            cure = "Check that it runs by itself, and that it ends without `os._exit` or `os.exec`."
            raise InputError(f"{scripts[0].path} did not finish: {error}. {cure}") from None
        launches = [convert(launch, Launch) for launch in reply["launches"] if hosts or not launch["choices"]]
        chosen = tuple(launch for launch in launches if kernel in (None, launch.kernel))
        if not chosen and (kernel or not (scripts[0].task or operators)):
            names = ", ".join(dict.fromkeys(launch.kernel for launch in launches))
            stopped = "".join(f" {warning}" for warning in reply["warnings"])
            raise InputError(
                f"the script launches no kernel named {kernel!r}. It launches: {names}.{stopped}"
            )
        calls = tuple(
            (name, convert(operator, Operator), count) for (name, operator), count in reply["operators"]
        )
        return Capture(
            chosen,
            tuple(reply["warnings"]),
            compiler,
            tuple(reply["sources"]),
            reply["failure"],
            calls,
            reply["unmodelled"],
        )

    def judge(self, candidate: Script, reference: Script | None) -> Measurement:
        """Run a whole implementation on the GPU, in a process of its own."""
        with closing(self.fork_server.fork_for(self._gpu_index)) as worker:
            try:
                reply = worker.call(
                    "judge", REFERENCE_CHECK_TIMEOUT_S, candidate=candidate, reference=reference
                )
            except (WorkerDied, WorkerTimeout) as error:
                return as_failure(error)
        return convert(reply, Measurement)


def find_script(path: str | Path, arguments: tuple[str, ...] = (), seed: int = 0, task: str = "") -> Script:
    """`-m NAME` stands for a module. `task` gives the inputs for a file in KernelBench's format."""
    if str(path).startswith("-m "):
        return Script(str(path).removeprefix("-m ").strip(), arguments, seed, module=True)
    if not Path(path).is_file():
        cause = "is a folder" if Path(path).is_dir() else "does not exist"
        raise InputError(f"the script {path} {cause}. Give the path of a Python file that launches a kernel.")
    if Path(path).stat().st_size > MAX_SCRIPT_BYTES:
        raise InputError(
            f"{path} is over {MAX_SCRIPT_BYTES >> 20} MB, too large for a script. Is it the right file?"
        )
    if not os.access(path, os.R_OK):
        raise InputError(f"the script {path} cannot be read. Check its permissions.")
    whole, text = str(Path(path).resolve()), Path(path).read_bytes()
    defined = set(re.findall(rb"^(?:class|def) (\w+)", text, re.MULTILINE))
    if (
        not task
        and {b"ModelNew", b"Model"} & defined
        and b"get_inputs" in defined
        and b"__main__" not in text
    ):
        return Script(
            whole, arguments, seed, task=whole, model="ModelNew" if b"ModelNew" in defined else "Model"
        )
    return Script(whole, arguments, seed, task=task)

"""The request loop of every child process. `collectors.process.worker.Worker` is the other end."""

import gc
import json
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterable
from contextlib import nullcontext, suppress
from functools import partial
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle
from types import FrameType, ModuleType
from typing import Any, NoReturn

import torch
from msgspec import convert

from collectors import logs
from collectors.capture.hooks import intercept_launches
from collectors.capture.ranks import run_ranks_here
from collectors.capture.recorder import Recorder
from collectors.capture.recording import makes
from collectors.capture.script import ScriptFailed, run_script, sources_beside
from collectors.compile import builder
from collectors.errors import RunError, answered
from collectors.fake_gpu import fake_cuda
from collectors.io.json_text import to_json
from collectors.launch import Analysis, Build, Config, Launch, Machine, Measurement, Script, Setting, Status
from collectors.measure import gpu_memory, timing
from collectors.measure.machine import describe_machine
from collectors.measure.reference_check import check_against_reference
from collectors.measure.runner import RACE_CHECKS, Runner
from collectors.measure.sandbox import Sandbox
from collectors.measure.snapshots import eager_graphs, take_snapshots
from collectors.process import descendants
from collectors.runtime import torch_api, triton_api
from collectors.runtime.call import Call
from collectors.runtime.failures import CandidateFailed, failing_as
from collectors.runtime.host import HostCall
from collectors.runtime.identify import key_of
from collectors.runtime.launcher import is_pruned
from collectors.runtime.params import listen
from hardware_specs import GpuSpec
from perfmodel.emulation.agreement import Agreement
from perfmodel.workload import Footprint


class _Released(BaseException):
    """Unwinds the scripts that are stopped at their launches."""


class Server:
    """Each public method is a request, whose JSON arguments are converted to their annotated types.

    A process takes one role: the fork server, a capture host, a compiler or a GPU worker.
    """

    _gpu: GpuSpec
    _recorder: Recorder

    def __init__(self, descriptor: int) -> None:
        self._attach(descriptor)
        self._runners: dict[str, Any] = {}
        self._snapshots: dict[str, Call] = {}
        self._stopped = False
        """Whether requests are being answered from inside a script."""
        # A script's own child that held it open would hide this process's death from the parent.
        os.register_at_fork(after_in_child=lambda: self._connection.close())

    def _attach(self, descriptor: int) -> None:
        os.set_inheritable(descriptor, False)
        self._connection = Connection(descriptor)

    def _answer_requests(self) -> NoReturn:
        """Ends the process when the parent goes away. Only `_Released` leaves this loop."""
        pid = os.getpid()
        try:
            while True:
                answer = answered(partial(self._handle, *json.loads(self._connection.recv_bytes())))
                if os.getpid() != pid:  # The script forked, and its child has come to the end.
                    os._exit(0)
                self._connection.send_bytes(to_json(answer).encode())
        except _Released:
            raise
        except (EOFError, OSError):
            descendants.leave()
        except BaseException as error:
            sys.excepthook(type(error), error, error.__traceback__)
            descendants.leave(status=1)

    def _handle(self, request: str, arguments: dict[str, Any]) -> Any:
        method = getattr(self, request)
        typed = {name: convert(value, method.__annotations__[name]) for name, value in arguments.items()}
        try:
            return method(**typed)
        except torch.OutOfMemoryError:
            raise RunError(gpu_memory.EXHAUSTED) from None

    # Any role.

    def fork(self, as_compiler: bool) -> int:
        descriptor = recv_handle(self._connection)
        if pid := os.fork():
            os.setpgid(pid, pid)
            os.close(descriptor)
            return pid
        descendants.die_with_parent()
        self._attach(descriptor)
        if as_compiler:
            self._become_compiler()
        self._answer_requests()

    def reap(self, pid: int) -> int:
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])

    def use_gpu(self, index: int) -> None:
        """Hide all others. `index` counts among those that are visible now."""
        names = ("HIP_VISIBLE_DEVICES",) * bool(torch.version.hip) + ("CUDA_VISIBLE_DEVICES",)
        visible = next((os.environ[name].split(",") for name in names if name in os.environ), None)
        chosen = str(index) if visible is None else "".join(visible[index : index + 1])
        os.environ.update(dict.fromkeys(names, chosen))

    def machine(self, probe_gpu: bool) -> Machine:
        return describe_machine(probe_gpu)

    def microbenchmarks(self, gpu: GpuSpec) -> dict[str, float]:
        from collectors.measure.microbenchmarks import measure_all  # Compiling kernels of our own is rare.

        return measure_all(gpu)

    def check_reference(self, candidate: Script, reference: Script | None) -> Measurement:
        run_ranks_here(on_gpu=True)
        return check_against_reference(candidate, reference)

    # A capture host.

    def capture(self, scripts: list[Script], gpu: GpuSpec, on_gpu: bool, operators: bool) -> dict[str, Any]:
        """Return the fields of a `Capture`."""
        if not on_gpu:
            fake_cuda.install_fake_gpu(gpu)
        self._gpu, self._recorder = gpu, (recorder := Recorder(on_gpu, operators))
        listen(recorder.on_param)
        intercept_launches(recorder)
        failures = [recorder.follow(script) for script in scripts]
        triton_api.pin_target()
        if on_gpu:
            gpu_memory.release_large_tensors()
        gc.freeze()
        return {
            "launches": recorder.launches(),
            "warnings": list(recorder.warnings),
            "failure": failures[-1],
            "operators": [(*operator, calls) for operator, calls in recorder.log.operators.items()],
            "unmodelled": dict(recorder.log.unmodelled),
            "sources": sources_beside(scripts[0]),
        }

    # A compiler, forked from a capture host.

    def _become_compiler(self) -> None:
        os.nice(10)
        for stream in (1,) if logs.VARIABLE in os.environ else (1, 2):
            _silence(stream)  # A failing compiler prints its whole input.
        fake_cuda.answer_device_queries(self._gpu)
        triton_api.detach_from_gpu()
        torch_api.drop_function_modes()  # The script's tensors are gone, and so is the need for these.

    def analyse(self, fingerprints: list[str], config: Config) -> list[Analysis]:
        return self._on_each(fingerprints, builder.analyse_tiling, builder.analyse_host, config)

    def build(self, fingerprints: list[str], config: Config) -> list[Build]:
        return self._on_each(fingerprints, builder.build, builder.build_host, config, self._gpu)

    def emulate(self, fingerprints: list[str], config: Config) -> list[Agreement]:
        return self._on_each(fingerprints, builder.emulate, lambda *_: Agreement(), config)

    def _on_each(self, fingerprints: list[str], on_launch: Any, on_host: Any, *arguments: Any) -> list[Any]:
        hosts, recordings = self._recorder.hosts, self._recorder.recordings
        with torch_api.without_dispatch_modes():
            return [
                on_host(hosts[key], *arguments) if key in hosts else on_launch(recordings[key], *arguments)
                for key in fingerprints
            ]

    def pruned(self, fingerprint: str, configs: list[Config]) -> list[bool]:
        """A pruning function that fails, for want of the tensors' contents perhaps, drops nothing."""
        verdicts = [False] * len(configs)
        for index, config in enumerate(configs):
            with suppress(CandidateFailed), failing_as(Status.CRASH), torch_api.without_modes():
                verdicts[index] = is_pruned(self._recorder.recordings[fingerprint].call, config)
        return verdicts

    # A GPU worker.

    def take_snapshots(self, launches: list[Launch]) -> None:
        _silence(1)  # The user has seen the script's output once already.
        run_ranks_here(on_gpu=True)
        self._snapshots = take_snapshots(launches)
        _forget_script()

    def open_runner(
        self, launch: Launch, footprint: Footprint | None, roundings: tuple[str, ...], self_contained: bool
    ) -> Any:
        """A snapshot can stand for a launch that is `self_contained`: it touches only its arguments."""
        if self_contained and (call := self._snapshots.get(launch.fingerprint)):
            return self._open(launch, call, footprint, roundings)
        return self._serve_inside_script(launch, footprint, roundings)

    def _serve_inside_script(
        self, launch: Launch, footprint: Footprint | None, roundings: tuple[str, ...]
    ) -> None:
        """Run the script up to the launch, and serve from there, with its tensors as they then are.

        A further launch is opened from inside this one. `release` leaves them all, and the first answers it.
        """
        outermost, other_threads = not self._stopped, threading.RLock()
        _silence(1)

        def on_launch(call: Call, proceed: Callable[[], Any]) -> Any:
            with other_threads:
                if makes(own := call.starting_with(*launch.listed[:1]), launch):
                    stop(own)
                return proceed()

        def on_param(frame: FrameType, name: str, values: Iterable[Setting], default: Setting) -> Setting:
            if launch.choices and key_of(call := HostCall.of(frame)) == launch.key:
                stop(call)
            return default

        def stop(call: Call | HostCall) -> NoReturn:
            self._stopped = True
            graphs.close()
            with torch.no_grad(), torch_api.without_dispatch_modes() if launch.script.task else nullcontext():
                answer = answered(partial(self._open, launch, call, footprint, roundings))
                self._connection.send_bytes(to_json(answer).encode())
                self._answer_requests()

        intercept_launches(on_launch)
        listen(on_param)
        run_ranks_here(on_gpu=True)
        try:
            with torch.enable_grad(), eager_graphs([launch]) as graphs:
                run_script(launch.script)
            raise ScriptFailed("it came to its end")
        except ScriptFailed as failure:
            if isinstance(failure.__cause__, torch.OutOfMemoryError):
                raise RunError(gpu_memory.EXHAUSTED) from None
            raise RunError(f"{failure}. It must make the same launches on every run.") from None
        except _Released:
            if not outermost:
                raise
        self._stopped = False
        _forget_script()

    def _open(
        self, launch: Launch, call: Call | HostCall, footprint: Footprint | None, roundings: tuple[str, ...]
    ) -> dict[str, Any]:
        self._runners[launch.fingerprint] = None
        try:
            with failing_as(Status.CRASH):
                if isinstance(call, HostCall):
                    call, footprint = call.with_room_for_results(), None
                runner = Runner(Sandbox(call, footprint, roundings))
                refusal, time_us = runner.learn_baseline()
        except CandidateFailed as failure:
            if isinstance(failure.__cause__, torch.OutOfMemoryError):
                return {"refusal": gpu_memory.NO_ROOM, "damaged": False}
            return {"refusal": f"its own configuration fails: {failure}", "damaged": True}
        self._runners[launch.fingerprint] = runner
        return {"refusal": refusal, "time_us": time_us, "damaged": False}

    def release(self) -> None:
        self._runners.clear()
        if self._stopped and threading.current_thread() is not threading.main_thread():
            raise RunError("a script cannot be unwound from one of its threads.")
        if self._stopped:
            raise _Released

    def measure(self, fingerprint: str, config: Config, methods: list[str], brief: bool) -> Any:
        return self._runners[fingerprint].attempt(
            config, 1, methods, timing.BRIEF if brief else timing.THOROUGH
        )

    def confirm(self, fingerprint: str, config: Config) -> Any:
        return self._runners[fingerprint].attempt(config, RACE_CHECKS)

    def compile(self, fingerprint: str, config: Config) -> Any:
        return self._runners[fingerprint].compile(config)

    def compare(self, fingerprint: str, configs: list[Config], timing: str) -> Any:
        return self._runners[fingerprint].compare(configs, timing)


def _silence(descriptor: int) -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)


def _forget_script() -> None:
    sys.modules["__main__"] = ModuleType("__main__")
    gc.collect()
    torch.cuda.empty_cache()


def serve_requests(descriptor: int) -> None:
    descendants.adopt_orphans()
    triton_api.pin_cache_folder()
    signal.signal(signal.SIGTTOU, signal.SIG_IGN)  # Our own process group may still write to the terminal.
    Server(descriptor)._answer_requests()

"""The request loop of every child process. `collectors.process.worker.Worker` is the other end."""

import gc
import json
import os
import signal
import sys
from collections.abc import Callable
from contextlib import nullcontext
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle
from types import ModuleType
from typing import Any, NoReturn

import torch
from msgspec import convert

from collectors.capture.hooks import intercept_launches
from collectors.capture.recorder import Recorder, Recording
from collectors.capture.script import run_script, sources_beside, summarise
from collectors.compile import builder
from collectors.errors import DiskFault, InputError, RunError
from collectors.fake_gpu import fake_cuda
from collectors.io.json_text import to_json
from collectors.launch import Config, Launch, Script
from collectors.measure import gpu_memory, timing
from collectors.measure.machine import describe_machine
from collectors.measure.reference_check import check_against_reference
from collectors.measure.runner import RACE_CHECKS, Runner
from collectors.measure.sandbox import Sandbox
from collectors.process import descendants
from collectors.runtime import triton_api
from collectors.runtime.call import Call
from collectors.runtime.host import HostCall, HostLog
from collectors.runtime.params import listen
from hardware_specs import GpuSpec
from perfmodel.workload import Footprint


class _Released(BaseException):
    """Unwinds the scripts that are stopped at their launches."""


class Server:
    """Each public method is a request. A process is a fork_server, a capture host, a compiler or a bench."""

    _gpu: GpuSpec
    _recordings: dict[str, Recording]
    _hosts: dict[str, HostCall]

    def __init__(self, descriptor: int) -> None:
        self._attach(descriptor)
        self._runners: dict[str, Any] = {}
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
                method, arguments = json.loads(self._connection.recv_bytes())
                try:
                    kind, reply = "ok", getattr(self, method)(**arguments)
                except InputError as error:
                    kind, reply = "input", str(error)
                except DiskFault as error:
                    kind, reply = "disk", str(error)
                except torch.OutOfMemoryError:
                    kind, reply = "failed", gpu_memory.EXHAUSTED
                except Exception as error:
                    kind, reply = "failed", str(error) if isinstance(error, RunError) else summarise(error)
                if os.getpid() != pid:  # The script forked, and its child has come to the end.
                    os._exit(0)
                self._reply(kind, reply)
        except _Released:
            raise
        except BaseException:
            descendants.leave()

    def _reply(self, kind: str, reply: Any) -> None:
        self._connection.send_bytes(to_json([kind, reply]).encode())

    def fork(self) -> int:
        descriptor = recv_handle(self._connection)
        if pid := os.fork():
            os.setpgid(pid, pid)
            os.close(descriptor)
            return pid
        descendants.die_with_parent()
        self._attach(descriptor)
        self._answer_requests()

    def reap(self, pid: int) -> int:
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])

    def use_gpu(self, index: int) -> None:
        """Hide all others. `index` counts among those that are visible now."""
        names = ("HIP_VISIBLE_DEVICES",) * bool(torch.version.hip) + ("CUDA_VISIBLE_DEVICES",)
        visible = next((os.environ[name].split(",") for name in names if name in os.environ), None)
        chosen = str(index) if visible is None else "".join(visible[index : index + 1])
        os.environ.update(dict.fromkeys(names, chosen))

    def machine(self, probe_gpu: bool) -> dict[str, Any]:
        return describe_machine(probe_gpu)

    def microbenchmarks(self, gpu: dict[str, Any]) -> dict[str, float]:
        from collectors.measure.microbenchmarks import measure_all  # Compiling kernels of our own is rare.

        return measure_all(convert(gpu, GpuSpec))

    def capture(
        self, scripts: list[dict[str, Any]], gpu: dict[str, Any], on_gpu: bool, operators: bool
    ) -> dict[str, Any]:
        self._gpu, recorder = convert(gpu, GpuSpec), Recorder(on_gpu, operators)
        self._recordings, self._hosts = recorder.recordings, recorder.hosts
        listen(recorder.listener)
        intercept_launches(recorder)
        if not on_gpu:
            fake_cuda.install_fake_gpu(self._gpu)
        launches, warnings, failure = [], [], None
        for script in scripts:
            found, failure = recorder.follow(convert(script, Script))
            launches += found
            expected = (
                "" if on_gpu else " Kernels do not run here, so a check of their results is bound to fail."
            )
            warnings += [f"The script stopped after its launches began: {failure}.{expected}"] * bool(failure)
        triton_api.pin_target()
        if on_gpu:
            gpu_memory.release_large_tensors()
        gc.freeze()
        return {
            "launches": launches,
            "warnings": warnings,
            "failure": failure or "",
            "operators": list(recorder.log.operators.items()),
            "unmodelled": recorder.log.unmodelled,
            "sources": sources_beside(convert(scripts[0], Script)),
        }

    def check_against_reference(self, candidate: dict[str, Any], reference: dict[str, Any] | None) -> Any:
        return check_against_reference(convert(candidate, Script), convert(reference, Script | None))

    def become_compiler(self) -> None:
        os.nice(10)
        silence = os.open(os.devnull, os.O_WRONLY)  # A failing compiler prints its whole input.
        os.dup2(silence, 1)
        os.dup2(silence, 2)
        fake_cuda.answer_device_queries(self._gpu)
        triton_api.detach_from_gpu()
        # The script's tensors are gone, and so is the need for these.
        while torch._C._len_torch_function_stack():
            torch._C._pop_torch_function_stack()

    def analyse(self, fingerprints: list[str], config: Config) -> Any:
        return self._on_each(fingerprints, builder.analyse_tiling, builder.analyse_host, config)

    def build(self, fingerprints: list[str], config: Config) -> Any:
        return self._on_each(fingerprints, builder.build, builder.build_host, config, self._gpu)

    def _on_each(self, fingerprints: list[str], on_launch: Any, on_host: Any, *arguments: Any) -> list[Any]:
        with torch._C._DisableTorchDispatch():
            return [
                on_host(self._hosts[fingerprint], *arguments)
                if fingerprint in self._hosts
                else on_launch(self._recordings[fingerprint], *arguments)
                for fingerprint in fingerprints
            ]

    def pruned(self, fingerprint: str, configs: list[Config]) -> list[bool]:
        with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
            return list(map(self._recordings[fingerprint].call.pruned, configs))

    def open_runner(
        self, launch: dict[str, Any], footprint: dict[str, Any] | None, roundings: list[str]
    ) -> None:
        """Run the script up to the launch, and serve from there, with its tensors as they then are.

        A further launch is opened from inside this one. `release` leaves them all, and the first answers it.
        """
        wanted, outermost = convert(launch, Launch), not self._runners
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # The user has seen the script's output once already.

        def stop_at_launch(call: Call, proceed: Callable[[], Any]) -> Any:
            return stop(call) if call.makes(wanted) else proceed()

        def stop(call: Call | HostCall) -> NoReturn:
            with torch.no_grad(), torch._C._DisableTorchDispatch() if wanted.script.task else nullcontext():
                self._reply(
                    "ok", self._open(wanted, call, convert(footprint, Footprint | None), tuple(roundings))
                )
                self._answer_requests()

        intercept_launches(stop_at_launch)
        listen(HostLog(lambda call, site: stop(call) if site == wanted.fingerprint else None))
        try:
            with torch.enable_grad():
                failure = run_script(wanted.script)
        except _Released:
            if not outermost:
                raise
        else:
            if "OutOfMemoryError" in str(failure):
                raise RunError(gpu_memory.EXHAUSTED)
            raise RunError(f"{failure or 'it came to its end'}. It must make the same launches on every run.")
        self._runners.clear()
        sys.modules["__main__"] = ModuleType("__main__")
        gc.collect()
        torch.cuda.empty_cache()

    def _open(
        self, launch: Launch, call: Call | HostCall, footprint: Footprint | None, roundings: tuple[str, ...]
    ) -> dict[str, Any]:
        self._runners[launch.fingerprint] = None
        try:
            if isinstance(call, HostCall):
                bench = Runner(Sandbox(call.with_room_for_results(), None, roundings))
            else:
                bench = Runner(Sandbox(call.with_shared_kernel(), footprint, roundings))
            refusal, time_us = bench.learn_baseline()
        except torch.OutOfMemoryError:
            return {"refusal": gpu_memory.NO_ROOM, "damaged": False}
        except Exception as error:
            return {"refusal": f"its own configuration fails: {summarise(error)}", "damaged": True}
        self._runners[launch.fingerprint] = bench
        return {"refusal": refusal, "time_us": time_us, "damaged": False}

    def release(self) -> None:
        if self._runners:
            raise _Released

    def measure(self, fingerprint: str, config: Config, methods: list[str], brief: bool) -> dict[str, Any]:
        effort = timing.BRIEF if brief else timing.THOROUGH
        measurements, damaged = self._runners[fingerprint].attempt(config, 1, methods, effort)
        return {"measurements": measurements, "damaged": damaged}

    def compile(self, fingerprint: str, config: Config) -> Any:
        return self._runners[fingerprint].compile(config)

    def confirm(self, fingerprint: str, config: Config) -> dict[str, Any]:
        measurements, damaged = self._runners[fingerprint].attempt(config, RACE_CHECKS)
        return {"measurements": measurements, "damaged": damaged}

    def compare(self, fingerprint: str, configs: list[Config], timing: str) -> Any:
        return self._runners[fingerprint].compare(configs, timing)


def serve(descriptor: int) -> None:
    descendants.adopt_orphans()
    triton_api.pin_cache_folder()
    signal.signal(signal.SIGTTOU, signal.SIG_IGN)  # Our own process group may still write to the terminal.
    Server(descriptor)._answer_requests()

"""Keeps a script's distinct launches, without keeping their tensors alive."""

import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import Any

import torch

from collectors.backends.cuda.call import REFUSALS
from collectors.backends.cuda.recorder import CudaRecorder
from collectors.backends.host.recorder import HostRecorder
from collectors.backends.triton.call import TritonCall
from collectors.backends.triton.launcher import Launcher
from collectors.backends.triton.recording import Recording, record
from collectors.backends.triton.shape_sample import ShapeSample
from collectors.capture.gpu_allocations import mark_on_gpu
from collectors.capture.operator_log import OperatorLog
from collectors.capture.ranks import RANKS, run_ranks_here
from collectors.capture.script import ScriptFailed, run_script
from collectors.capture.training_step import LastStep
from collectors.errors import NotCovered, ScriptError
from collectors.fake_gpu.fake_inductor import USED
from collectors.records.call_key import CallKey
from collectors.records.launch import ALL_KEPT, Launch
from collectors.records.script import Script
from collectors.runtime import triton_api
from collectors.runtime.arguments import tensors_in
from collectors.runtime.identify import family_of, key_of
from collectors.runtime.torch_api import is_deterministic, run_threads_in, without_modes

MAX_FAMILIES = 2000


class TooManyLaunches(BaseException):
    """Not an `Exception`, so that a script's own handlers let it pass."""


class Recorder:
    """A handler for `intercept_launches`. Without a GPU it skips each launch. Keys here are digests."""

    _script: Script
    task_bytes = steps = 0

    def __init__(self, on_gpu: bool, with_operators: bool, target: str) -> None:
        self._on_gpu, self._with_operators, self.log = on_gpu, with_operators, OperatorLog()
        self.recordings: dict[str, Recording] = {}
        self.warnings: dict[str, None] = {}
        self._families: dict[str, ShapeSample] = defaultdict(ShapeSample)
        self._calls: Counter[str] = Counter()
        self._ranks: dict[str, set[int]] = defaultdict(set)
        self._deterministic: set[str] = set()
        self.hosts = HostRecorder(self._calls)
        self.cuda = CudaRecorder(self._calls, target)
        self._lock = threading.RLock()
        if with_operators:
            run_threads_in(self.log.listening)

    def launches(self) -> list[Launch]:
        found = [recording.launch for recording in self.recordings.values()]
        found += [*(own.launch for own in self.cuda.recordings.values()), *self.hosts.launches.values()]
        standing_in = set().union(*(sample.standing_in for sample in self._families.values()))
        return [
            replace(
                launch,
                calls=self._calls[launch.call_digest],
                stands_in=launch.call_digest in standing_in,
                deterministic=launch.deterministic or launch.call_digest in self._deterministic,
                ranks=tuple(sorted(self._ranks[launch.call_digest])) or launch.ranks,
            )
            for launch in found
        ]

    def follow(self, script: Script) -> str:
        """Run a script, and return why it stopped early, if so. Raises ScriptError if it has no launch."""
        self._script, calls_before, failure = script, self._kernel_calls(), ""
        doomed_check, self.hosts.script, self.cuda.script = False, script, script
        run_ranks_here(self._on_gpu, self._later_rank)
        step = LastStep([self._calls, self.log.operators, self.log.unmodelled]) if script.last_step else None
        try:
            with self.log.listening() if self._with_operators else nullcontext():
                self.task_bytes = run_script(script, self.log.forget)
        except ScriptFailed as error:
            failure = str(error)
            doomed_check = not self._on_gpu and isinstance(error.__cause__, AssertionError)
        except TooManyLaunches:
            cause = f"makes over {MAX_FAMILIES} launches that differ in more than their sizes"
            raise ScriptError(script.path, cause, "Run it with fewer constants and dtypes.") from None
        idle = calls_before == self._kernel_calls()
        if idle and REFUSALS:
            raise NotCovered(next(iter(REFUSALS)))
        self.warnings |= {f"A launch is left out: {reason}": None for reason in REFUSALS}
        if idle and (failure or not (script.task or self.log.operators)):
            raise _no_launch(script, failure)
        if step:
            step.narrow()
            self.steps = step.steps
        if failure:
            aside = " Kernels do not run here, so a check of their results fails." if doomed_check else ""
            stopped = f"The script stopped early, so any later launches are missing: {failure.rstrip('.')}."
            self.warnings[stopped + aside] = None
        for sample in self._families.values():
            if sample.standing_in:
                many = f"{sample.kernel} is called at over {ALL_KEPT} sizes"
                self.warnings[f"{many}. Some are kept, and each other is counted with the nearest."] = None
        if RANKS.without_peers:
            self.warnings["Ranks ran one at a time, and their collectives exchanged nothing."] = None
        if USED.compile:
            self.warnings["With no GPU, `torch.compile` may fuse otherwise than it would on one."] = None
        return failure

    def _kernel_calls(self) -> int:
        return sum(self._calls[digest] for digest in (*self.recordings, *self.cuda.recordings))

    @contextmanager
    def _later_rank(self) -> Iterator[None]:
        """Ranks run side by side, so a call counts as often as the busiest rank makes it."""
        counters: list[Counter[Any]] = [self._calls, self.log.operators, self.log.unmodelled]
        before = [counter.copy() for counter in counters]
        for counter in counters:
            counter.clear()
        try:
            yield
        finally:
            for counter, earlier in zip(counters, before, strict=True):
                counter |= earlier

    def __call__(self, call: TritonCall, launch: Callable[[], Any]) -> Any:
        with self._lock:
            return self._record(call, launch)

    def _record(self, call: TritonCall, launch: Callable[[], Any]) -> Any:
        with without_modes():
            key, tensors = key_of(call), tensors_in(*call.arguments.values())
            mark_on_gpu(tensors if self._with_operators else ())
            if not (known := self.recordings.get(key.digest)):
                known = self._families[family_of(call, key)].stand_in(call, key, self._script)
            if not known and min(Launcher(call, {}).resolve(with_hooks=False)[1]) < 1:
                return launch() if self._on_gpu else None
            recording = known or self._new_recording(call, key)
            if not self._on_gpu:
                if len(call.listed) > 1 and not known:
                    recording.program({})  # Raises if a static assertion rules this configuration out.
                for tensor in tensors:
                    tensor.untyped_storage().passed_to_skipped_launch = True
        with triton_api.detect_disk_faults():
            result = launch() if self._on_gpu else None
        self._calls[recording.launch.call_digest] += 1
        self._ranks[recording.launch.call_digest].add(max(0, RANKS.started - 1))
        if is_deterministic():
            self._deterministic.add(recording.launch.call_digest)
        in_host = self.hosts.note_launch(recording.launch.call_digest)
        if not known:
            recording = replace(recording, launch=recording.launch.with_details(in_host=in_host))
            self.recordings[key.digest] = recording
            self._families[recording.launch.family].add(recording)
        if len(self._families) > MAX_FAMILIES:
            raise TooManyLaunches
        return result

    def _new_recording(self, call: TritonCall, key: CallKey) -> Recording:
        in_graph = torch.cuda.is_current_stream_capturing()  # Reading a tensor would spoil the graph.
        recording = record(call, key, self._script, with_contents=not in_graph)
        return replace(recording, launch=replace(recording.launch, in_graph=in_graph))


def _no_launch(script: Script, failure: str) -> ScriptError:
    when = "called" if script.call_folder else "run as a script"
    arguments = " with these arguments." if script.call_folder else "; its arguments go after `--`."
    if failure:
        cause = f"failed before any launch: {failure}".rstrip(".")
        return ScriptError(script.path, cause, f"Check that it runs by itself{arguments}")
    unseen = "Launches in a pool of processes, or in another program, are not seen."
    return ScriptError(
        script.path, "launched no Triton kernel", f"It must call one when {when}{arguments} {unseen}"
    )

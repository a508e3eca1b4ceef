"""Runs scripts while every backend records its calls, and counts how often each distinct call is made."""

import threading
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from collectors.backends.backend import Recording, TooManyLaunches
from collectors.backends.registry import BACKENDS
from collectors.capture.file_watch import FILE_WATCH
from collectors.capture.find_script import lacks_inputs
from collectors.capture.languages import uncovered_language
from collectors.capture.operator_log import OperatorLog
from collectors.capture.ranks import RANKS, run_ranks_here
from collectors.capture.script import ScriptFailed, run_script
from collectors.capture.settling import Settling, on_graph_replays
from collectors.capture.stopping import ScriptStopper
from collectors.capture.training_step import LastStep
from collectors.errors import NotCovered, ScriptError
from collectors.fake_gpu.fake_inductor import USED_FEATURES
from collectors.inputs.watcher import rule_out
from collectors.records.launch import Launch
from collectors.records.script import Script
from collectors.runtime.arguments import Tensor
from collectors.runtime.torch_api import is_deterministic, run_threads_in
from hardware_specs import GpuSpec


class Recorder:
    """The state of one capture, which is the `CaptureLog` of the backends' recorders."""

    script: Script
    _settling: Settling
    _stopper: ScriptStopper

    def __init__(self, gpu: GpuSpec, on_gpu: bool, with_operators: bool, patience_s: float) -> None:
        """`patience_s` is how long a script may make no new launch before it is stopped."""
        self.gpu = gpu
        self.on_gpu = on_gpu
        self.log = OperatorLog()
        """PyTorch's own operators. It listens only `with_operators`."""
        self.warnings: dict[str, None] = {}
        self.task_bytes = 0
        self.steps = 0
        self.cut_short_s: dict[Script, float] = {}
        """How long each script that we stopped had run."""
        self._patience_s = patience_s
        self._with_operators = with_operators
        self._calls: Counter[str] = Counter()
        self._kernel_launches = 0
        self._ranks: dict[str, set[int]] = defaultdict(set)
        self._deterministic: set[str] = set()
        self._lock = threading.Lock()
        self._recorders = [backend.start_recording(self) for backend in BACKENDS.values()]
        if with_operators:
            run_threads_in(self.log.listening)

    def recordings(self) -> dict[str, Recording]:
        return {
            call_digest: recording
            for recorder in self._recorders
            for call_digest, recording in recorder.recordings().items()
        }

    def launches(self) -> tuple[Launch, ...]:
        """Return the distinct launches so far, each with how it was made."""
        return tuple(
            replace(
                recording.launch,
                calls=self._calls[call_digest],
                ranks=tuple(sorted(self._ranks[call_digest])),
                deterministic=call_digest in self._deterministic,
                cut_short_s=self.cut_short_s.get(recording.launch.script),
            )
            for call_digest, recording in self.recordings().items()
        )

    def note_tensors(self, tensors: Iterable[Tensor]) -> None:
        if self._with_operators:
            self.log.note_kernel(list(tensors))

    def recording_of(self, call_digest: str) -> Recording:
        each_backends = (recorder.recordings() for recorder in self._recorders)
        return next(recordings[call_digest] for recordings in each_backends if call_digest in recordings)

    def note_new(self, launch: Launch) -> None:
        self._settling.note_new(launch)

    def count_call(self, call_digest: str) -> None:
        with self._lock:
            self._calls[call_digest] += 1
            self._ranks[call_digest].add(max(0, RANKS.started - 1))
            if is_deterministic():
                self._deterministic.add(call_digest)

    def count_kernel_call(self, call_digest: str) -> bool:
        self._stopper.raise_if_stopped()
        self._settling.note_call()
        self._kernel_launches += 1
        self.count_call(call_digest)
        return any(recorder.note_inner(call_digest) for recorder in self._recorders)

    def follow(self, script: Script) -> str:
        """Run a script, and return why it stopped early, if so. Raises ScriptError if it has no launch."""
        self.script = script
        launches_before = self._kernel_launches
        run_ranks_here(self.on_gpu, self._later_rank)
        last_step = LastStep(self._counters) if script.last_step else None
        failure = self._run(script)
        if script in self.cut_short_s:
            rule_out("does not end by itself")
        if failure and not isinstance(failure.__cause__, AssertionError):  # Memory may have been short.
            rule_out("fails, and might not next time")
        if self._kernel_launches == launches_before:
            self._refuse_if_empty(script, failure)
        if last_step:
            last_step.narrow()
            self.steps = last_step.steps
        self.warnings |= dict.fromkeys(self._warnings_about(failure))
        return str(failure or "")

    @property
    def _counters(self) -> list[Counter[Any]]:
        return [self._calls, self.log.operators, self.log.unmodelled]

    def _run(self, script: Script) -> ScriptFailed | None:
        self._settling = Settling(self._patience_s)
        self._stopper = ScriptStopper(self._settling.tick)
        listening = self.log.listening() if self._with_operators else nullcontext()
        try:
            with listening, on_graph_replays(self._settling.note_call), self._stopper:
                self.task_bytes = run_script(script, self.log.forget)
        except ScriptFailed as failure:
            if self._stopper.stopped_after_s is None:  # Otherwise the script only objects to being stopped.
                return failure
        except TooManyLaunches as excess:
            raise ScriptError(script.path, str(excess), "Run it with fewer constants and dtypes.") from None
        if self._stopper.stopped_after_s is not None:
            self.cut_short_s[script] = self._stopper.stopped_after_s
        return None

    def _refusals(self) -> list[str]:
        refusals = [refusal for recorder in self._recorders for refusal in recorder.refusals()]
        if language := uncovered_language(self.script):
            refusals.append(
                f"{self.script.path}: {language} On a GPU, `tuner rank --budget` checks and times it."
            )
        return refusals

    def _refuse_if_empty(self, script: Script, failure: ScriptFailed | None) -> None:
        """Raise for a script that launched no kernel, unless it is a model or ran logged operators."""
        if refusals := self._refusals():
            raise NotCovered(refusals[0])
        if failure or not (script.task or self.log.operators):
            raise _no_launch(script, failure)

    def _warnings_about(self, failure: ScriptFailed | None) -> Iterator[str]:
        for refusal in self._refusals():
            yield f"A launch is left out: {refusal}"
        if failure:
            stopped = (
                f"The script stopped early, so any later launches are missing: {str(failure).rstrip('.')}."
            )
            if not self.on_gpu and isinstance(failure.__cause__, AssertionError):
                stopped += " Kernels do not run here, so a check of their results fails."
            yield stopped
        if self.script in self.cut_short_s:
            yield (
                f"The script was stopped after {self.cut_short_s[self.script]:.0f} s, since it made no new "
                "launch any more. If a later phase launches other kernels, shorten the phase before it."
            )
        for recorder in self._recorders:
            yield from recorder.warnings()
        yield from FILE_WATCH.warnings(self.on_gpu)
        if RANKS.without_peers:
            yield "Ranks ran one at a time, and their collectives exchanged nothing."
        if USED_FEATURES.compile:
            yield "With no GPU, `torch.compile` may fuse otherwise than it would on one."

    @contextmanager
    def _later_rank(self) -> Iterator[None]:
        """Count a call as often as the busiest rank makes it, since real ranks run side by side."""
        counts_before = [counter.copy() for counter in self._counters]
        for counter in self._counters:
            counter.clear()
        try:
            yield
        finally:
            for counter, before in zip(self._counters, counts_before, strict=True):
                counter |= before


def _no_launch(script: Script, failure: ScriptFailed | None) -> ScriptError:
    """Return the error for a script, or a saved call of a function, that launched nothing."""
    when = "called" if script.call_folder else "run as a script"
    arguments = " with these arguments." if script.call_folder else "; its arguments go after `--`."
    if failure:
        cause = f"failed before any launch: {failure}".rstrip(".")
        return ScriptError(script.path, cause, f"Check that it runs by itself{arguments}")
    if Path(script.path).is_file() and lacks_inputs(script.path):
        cure = "Copy `get_inputs` and `get_init_inputs` into it, from its problem's file."
        return ScriptError(script.path, "defines `ModelNew`, but no inputs for it", cure)
    unseen = "Launches in a pool of processes, or in another program, are not seen."
    return ScriptError(
        script.path, "launched no Triton kernel", f"It must call one when {when}{arguments} {unseen}"
    )

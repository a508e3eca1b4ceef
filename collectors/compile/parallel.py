"""Analyses and compiles configurations on all cores, in children forked from the capture host.

Each question is a request to one child. Answers are remembered, so callers may ask again freely, and may have
spare cores start on what they expect to ask next.
"""

import math
import os
import time
from collections.abc import Collection, Iterable, Sequence
from multiprocessing.connection import wait
from typing import Any, NamedTuple

from collectors.compile.compiler import Compiler, EvidenceQuestion
from collectors.compile.scheduler import CooperativeScheduler
from collectors.process.requests import (
    AnalyseTiling,
    BuildConfig,
    ChooseChallenge,
    FindDerivedValues,
    FindFreeIntegers,
    FindHazards,
    FindMoves,
    FindPruned,
    FindSizeTests,
    GatherEvidence,
)
from collectors.process.worker import Worker, WorkerDied, WorkerTimeout, raise_if_cancelled
from collectors.records.config import Config, ConfigKey, config_key
from collectors.records.launch import Launch, LaunchReference
from collectors.records.outcomes import Analysis, Build, Status
from perfmodel.equivalence.evidence import Evidence, Hazards, unknown
from perfmodel.equivalence.inputs import Challenge
from perfmodel.equivalence.paths import SizeTests

COMPILE_TIMEOUT_S = 90.0
MAX_WAIT_S = 1.0
"""How long children are waited for at a time, before timeouts and cancellation are looked at again."""

_Job = (
    AnalyseTiling
    | BuildConfig
    | GatherEvidence
    | ChooseChallenge
    | FindHazards
    | FindMoves
    | FindSizeTests
    | FindDerivedValues
    | FindFreeIntegers
)


class _Running(NamedTuple):
    worker: Worker
    started: float
    """A time on `time.monotonic`."""


def usable_cores() -> int:
    return len(os.sched_getaffinity(0))


class ParallelCompiler(Compiler):
    """A pool of compiling children. One that crashes or hangs is replaced, and its job gets a failure."""

    def __init__(self, host: Worker, workers: int, timeout_s: float = COMPILE_TIMEOUT_S) -> None:
        self.host = host
        self.workers = workers
        self.timeout_s = timeout_s
        self.turns = CooperativeScheduler()
        """Its `map` lets several tasks use the compiler at once."""
        self.has_lost_a_child = False
        """Whether any answer stands for a crash or a timeout, which may not happen again."""
        self._idle: list[Worker] = []
        self._running: dict[_Job, _Running] = {}
        self._answers: dict[_Job, list[Any]] = {}
        """For each finished job, the answer for each of its launches."""

    def analyse_until(
        self, launch: Launch, tilings: Sequence[Config], deadline: float
    ) -> dict[ConfigKey, Analysis]:
        answers = self._finish(_jobs(AnalyseTiling, [launch], tilings), deadline=deadline)
        return {job.config: analysis for job, [analysis] in answers.items()}

    def analyse_own(self, launches: Sequence[Launch]) -> list[Analysis]:
        """Analyse the script's own configuration of each launch, all at once."""
        return self.analyse_each([(launch, {}) for launch in launches])

    def analyse_each(self, pairs: Sequence[tuple[Launch, Config]]) -> list[Analysis]:
        return self._ask_each(AnalyseTiling, pairs)

    def analyse_across(self, launches: Sequence[Launch], tilings: Sequence[Config]) -> list[list[Analysis]]:
        """Return, for each tiling, an analysis of each launch."""
        return self._ask(_jobs(AnalyseTiling, launches, tilings))

    def build_until(
        self, launch: Launch, configs: Sequence[Config], deadline: float, ahead: Iterable[Config] = ()
    ) -> dict[ConfigKey, Build]:
        needed = _jobs(BuildConfig, [launch], configs)
        answers = self._finish(needed, _jobs(BuildConfig, [launch], ahead), deadline)
        return {job.config: build for job, [build] in answers.items()}

    def evidence(
        self, questions: Sequence[EvidenceQuestion], ahead: Sequence[EvidenceQuestion] = ()
    ) -> list[Evidence]:
        answers = self._ask(list(map(_evidence_job, questions)), list(map(_evidence_job, ahead)))
        return [evidence for [evidence] in answers]

    def challenge(self, launch: Launch) -> Challenge:
        challenges: list[Challenge] = self._ask_each(ChooseChallenge, [(launch, {})])
        return challenges[0]

    def hazards(self, pairs: Sequence[tuple[Launch, Config]]) -> list[Hazards]:
        """Return what each launch risks with a tiling, whatever it is compared with."""
        return self._ask_each(FindHazards, pairs)

    def moves(
        self, launch: Launch, configs: Sequence[Config], ahead: Sequence[Config] = ()
    ) -> list[list[Config]]:
        answers = self._ask(_jobs(FindMoves, [launch], configs), _jobs(FindMoves, [launch], ahead))
        return [moves for [moves] in answers]

    def size_tests(self, launch: Launch, tilings: Sequence[Config]) -> list[SizeTests]:
        """Return the tests that the IR of each tiling makes of the launch's sizes."""
        return self._ask_each(FindSizeTests, [(launch, tiling) for tiling in tilings])

    def derived_values(self, launches: Sequence[Launch], tilings: Sequence[Config]) -> list[tuple[str, ...]]:
        """Return, for each launch, what its heuristics compute for all the tilings."""
        by_tiling = self._ask(_jobs(FindDerivedValues, launches, tilings))
        by_launch = zip(*by_tiling, strict=True)
        return [tuple(value for values in row for value in values) for row in by_launch]

    def free_integers(self, launches: Sequence[Launch]) -> list[list[str]]:
        """Return, for each launch, the arguments that are seeds or raw addresses."""
        return self._ask_each(FindFreeIntegers, [(launch, {}) for launch in launches])

    def pruned(self, launch: Launch, configs: Sequence[Config]) -> list[bool]:
        """Let a pruning function that crashes or hangs drop nothing."""
        worker = self._free_worker()
        try:
            verdicts = worker.call(FindPruned(launch.call_digest, configs), self.timeout_s)
        except (WorkerDied, WorkerTimeout):
            self.has_lost_a_child = True
            return [False] * len(configs)
        self._idle.append(worker)
        return verdicts

    def start_across(self, launches: Sequence[Launch], config: Config) -> None:
        """Begin to build a configuration once a core is free. Alike launches share one compile."""
        [job] = _jobs(BuildConfig, launches, [config])
        while len(self._running) >= self.workers:
            self._collect(MAX_WAIT_S)
        self._start(job)

    def gather_across(self, launches: Sequence[Launch], config: Config, deadline: float) -> list[Build]:
        """Return what `start_across` began: a build for each launch, or none if it misses the deadline."""
        [job] = _jobs(BuildConfig, launches, [config])
        self._collect(0)
        while job in self._running and (left_s := deadline - time.monotonic()) > 0:
            self._collect(min(MAX_WAIT_S, left_s))
        return list(self._answers.get(job, ()))

    def built(self, launch: Launch, patience_s: float = 0.0) -> list[Config]:
        awaited = {job for job in self._running if launch.reference in job.launches} or set(self._running)
        deadline = time.monotonic() + patience_s
        self._collect(0)
        while awaited and awaited <= self._running.keys() and (left_s := deadline - time.monotonic()) > 0:
            self._collect(left_s)
        return [dict(job.config) for job in _builds_of(launch.reference, self._answers)]

    def building(self, launch: Launch) -> dict[ConfigKey, float]:
        jobs = _builds_of(launch.reference, self._running)
        return {job.config: time.monotonic() - self._running[job].started for job in jobs}

    def abandon(self, launch: Launch, configs: Collection[ConfigKey] | None = None) -> None:
        for job in list(self._running):
            if launch.reference in job.launches and (configs is None or job.config in configs):
                self._running.pop(job).worker.kill()

    def abandon_all(self) -> None:
        while self._running:
            _, running = self._running.popitem()
            running.worker.kill()

    def inherit(self, other: "ParallelCompiler") -> None:
        """Take over the answers of a compiler that captured the same launches."""
        self._answers |= other._answers

    def close(self) -> None:
        """End the compiling children. The capture host stays."""
        self.abandon_all()
        while self._idle:
            self._idle.pop().close()

    def _ask_each(self, kind: type[_Job], pairs: Sequence[tuple[Launch, Config]]) -> list[Any]:
        """Ask one kind of question about each launch with its configuration, and return the answers."""
        jobs = [kind((launch.reference,), config_key(config)) for launch, config in pairs]
        return [answer for [answer] in self._ask(jobs)]

    def _ask(self, jobs: Sequence[_Job], ahead: Sequence[_Job] = ()) -> list[list[Any]]:
        answers = self._finish(jobs, ahead)
        return [answers[job] for job in jobs]

    def _finish(
        self, needed: Sequence[_Job], ahead: Sequence[_Job] = (), deadline: float = math.inf
    ) -> dict[_Job, list[Any]]:
        """Return the needed answers that are ready by the deadline. Spare cores start on `ahead`."""
        queue = [job for job in dict.fromkeys([*needed, *ahead]) if job not in self._running]
        self._collect(0)
        queue = [job for job in reversed(queue) if job not in self._answers]
        missing = set(needed)
        while True:
            while queue and self._has_room(queue[-1]):
                self._start(queue.pop())
            missing = {job for job in missing if job not in self._answers}
            left_s = deadline - time.monotonic()
            if not missing or left_s <= 0:
                return {job: self._answers[job] for job in needed if job not in missing}
            self._collect(min(MAX_WAIT_S, left_s))

    def _has_room(self, job: _Job) -> bool:
        """Count builds and the brief jobs apart, so that no brief job waits for a slow build."""
        is_build = isinstance(job, BuildConfig)
        return sum(isinstance(other, BuildConfig) == is_build for other in self._running) < self.workers

    def _free_worker(self) -> Worker:
        return self._idle.pop() if self._idle else self.host.fork()

    def _start(self, job: _Job) -> None:
        """Give a job to a child, unless it is running or done already."""
        if job in self._running or job in self._answers:
            return
        worker = self._free_worker()
        worker.send(job)
        self._running[job] = _Running(worker, time.monotonic())

    def _collect(self, patience_s: float) -> None:
        """Take in the answers that are ready, after waiting up to `patience_s` for one."""
        raise_if_cancelled()
        if patience_s and self.turns.shared:  # Other tasks run in place of the wait.
            self.turns.pause()
            patience_s = 0.0
        ready = wait([running.worker.connection for running in self._running.values()], patience_s)
        for job, (worker, started) in list(self._running.items()):
            if worker.connection not in ready and time.monotonic() < started + self.timeout_s:
                continue
            del self._running[job]
            try:
                self._answers[job] = worker.receive(job, timeout_s=0)
                self._idle.append(worker)
            except (WorkerDied, WorkerTimeout) as error:
                self.has_lost_a_child = True
                cause = f"took over {self.timeout_s:.0f} s" if isinstance(error, WorkerTimeout) else error
                self._answers[job] = [_failure(job, f"the compiler failed: {cause}")] * len(job.launches)


def _failure(job: _Job, detail: str) -> object:
    """Return the answer to a job whose child crashed or hung."""
    match job:
        case AnalyseTiling():
            return Analysis(Status.COMPILE_ERROR, detail)
        case BuildConfig():
            return Build(Status.COMPILE_ERROR, detail)
        case GatherEvidence():
            return unknown(detail)
        case ChooseChallenge():
            return Challenge()
        case FindHazards():
            return Hazards()
        case FindSizeTests():
            return SizeTests()
        case FindDerivedValues() | FindFreeIntegers() | FindMoves():
            return []


def _jobs(kind: type[_Job], launches: Sequence[Launch], configs: Iterable[Config]) -> list[_Job]:
    """Return a job for each configuration, each about all the launches."""
    references = tuple(launch.reference for launch in launches)
    return [kind(references, config_key(config)) for config in configs]


def _builds_of(reference: LaunchReference, jobs: Iterable[_Job]) -> list[BuildConfig]:
    return [job for job in jobs if isinstance(job, BuildConfig) and job.launches == (reference,)]


def _evidence_job(question: EvidenceQuestion) -> GatherEvidence:
    """Leave out the values that equal the script's, so that one question is never asked in two spellings."""
    launch = question.launch
    fixed = {name: value for name, value in launch.constants.items() if name not in launch.derived}

    def changes(tiling: Config) -> ConfigKey:
        return config_key({name: value for name, value in tiling.items() if fixed.get(name) != value})

    return GatherEvidence((launch.reference,), changes(question.tiling), changes(question.against))

"""Analyses and compiles configurations on all cores."""

import math
import os
import time
from collections.abc import Collection, Iterable, Sequence
from multiprocessing.connection import wait
from typing import Any, NamedTuple

from msgspec import convert

from collectors.compile.compiler import Compiler, EvidenceQuestion
from collectors.compile.scheduler import CooperativeScheduler
from collectors.process.worker import Worker, WorkerDied, WorkerTimeout, raise_if_cancelled
from collectors.records.config import Config, ConfigKey, config_key
from collectors.records.launch import Launch, LaunchReference
from collectors.records.outcomes import Analysis, Build, Status
from perfmodel.equivalence.evidence import Evidence, Hazards
from perfmodel.equivalence.inputs import Challenge
from perfmodel.equivalence.paths import SizeTests

COMPILE_TIMEOUT_S = 90.0


class _Job(NamedTuple):
    request: str
    launches: tuple[LaunchReference, ...]
    config: ConfigKey
    against: ConfigKey | None = None
    """The trusted tiling, in a request for evidence."""


def usable_cores() -> int:
    return len(os.sched_getaffinity(0))


class ParallelCompiler(Compiler):
    """A pool of children forked from the one that captured the launches. Every answer is remembered.

    A compiler that crashes or hangs costs one child and yields a `compile_error`.
    """

    def __init__(self, host: Worker, workers: int, timeout_s: float = COMPILE_TIMEOUT_S) -> None:
        self.host, self.workers, self.timeout_s = host, workers, timeout_s
        self._idle: list[Worker] = []
        self._busy: dict[_Job, tuple[Worker, float]] = {}
        self._done: dict[_Job, Any] = {}
        self.turns = CooperativeScheduler()
        """Its `map` lets several tasks use the compiler at once."""

    def analyse_until(
        self, launch: Launch, tilings: Sequence[Config], deadline: float
    ) -> dict[ConfigKey, Analysis]:
        done = self._finish(_jobs("analyse", [launch], tilings), deadline=deadline)
        return {job.config: convert(reply[0], Analysis) for job, reply in done.items()}

    def analyse_own(self, launches: Sequence[Launch]) -> list[Analysis]:
        """The script's own configuration of each launch, all at once."""
        return self.analyse_each([(launch, {}) for launch in launches])

    def analyse_each(self, pairs: Sequence[tuple[Launch, Config]]) -> list[Analysis]:
        return [convert(reply, Analysis) for reply in self._each("analyse", pairs)]

    def evidence(
        self, questions: Sequence[EvidenceQuestion], ahead: Sequence[EvidenceQuestion] = ()
    ) -> list[Evidence]:
        jobs = list(map(_evidence_job, questions))
        done = self._finish(jobs, list(map(_evidence_job, ahead)))
        return [convert(done[job][0], Evidence) for job in jobs]

    def challenge(self, launch: Launch) -> Challenge:
        [reply] = self._each("challenge", [(launch, {})])
        return convert(reply, Challenge)

    def hazards(self, pairs: Sequence[tuple[Launch, Config]]) -> list[Hazards]:
        """Return what each launch risks with a tiling, whatever it is compared with."""
        return [convert(reply, Hazards) for reply in self._each("hazards", pairs)]

    def size_tests(self, launch: Launch, tilings: Sequence[Config]) -> list[SizeTests]:
        """Return the tests that the IR of each tiling makes of the launch's sizes."""
        replies = self._each("size_tests", [(launch, tiling) for tiling in tilings])
        return [convert(reply, SizeTests) for reply in replies]

    def derived_values(self, launches: Sequence[Launch], tilings: Sequence[Config]) -> list[tuple[str, ...]]:
        """Return, for each launch, what its heuristics compute for all the tilings."""
        jobs = _jobs("derived_values", launches, tilings)
        done = self._finish(jobs)
        rows = zip(*(done[job] for job in jobs), strict=True)
        return [tuple(value for reply in row for value in reply.get("values", ())) for row in rows]

    def _each(self, method: str, pairs: Sequence[tuple[Launch, Config]]) -> list[Any]:
        jobs = [job for launch, config in pairs for job in _jobs(method, [launch], [config])]
        done = self._finish(jobs)
        return [done[job][0] for job in jobs]

    def analyse_across(self, launches: Sequence[Launch], tilings: Sequence[Config]) -> list[list[Analysis]]:
        """For each tiling, an analysis for each launch."""
        done = self._finish(jobs := _jobs("analyse", launches, tilings))
        return [[convert(reply, Analysis) for reply in done[job]] for job in jobs]

    def build_until(
        self, launch: Launch, configs: Sequence[Config], deadline: float, ahead: Iterable[Config] = ()
    ) -> dict[ConfigKey, Build]:
        done = self._finish(_jobs("build", [launch], configs), _jobs("build", [launch], ahead), deadline)
        return {job.config: convert(reply[0], Build) for job, reply in done.items()}

    def pruned(self, launch: Launch, configs: Sequence[Config]) -> list[bool]:
        """An `early_config_prune` that crashes or hangs drops nothing."""
        worker = self._worker()
        try:
            verdicts = worker.call("pruned", self.timeout_s, call_digest=launch.call_digest, configs=configs)
        except (WorkerDied, WorkerTimeout):
            return [False] * len(configs)
        self._idle.append(worker)
        return list(verdicts)

    def free_integers(self, launches: Sequence[Launch]) -> list[list[str]]:
        """For each launch, the arguments that are seeds or raw addresses."""
        replies = self._each("free_integers", [(launch, {}) for launch in launches])
        return [reply.get("names", []) for reply in replies]

    def start_across(self, launches: Sequence[Launch], config: Config) -> None:
        """Begin to compile once a core is free. Launches that specialise alike share one compile."""
        [job] = _jobs("build", launches, [config])
        while len(self._busy) >= self.workers:
            self._collect(1.0)
        if job not in self._done and job not in self._busy:
            self._start(job)

    def gather_across(self, launches: Sequence[Launch], config: Config, deadline: float) -> list[Build]:
        """What `start_across` began: a build for each launch, or none if it is not ready by the deadline."""
        [job] = _jobs("build", launches, [config])
        self._collect(0)
        while job in self._busy and (left_s := deadline - time.monotonic()) > 0:
            self._collect(min(1.0, left_s))
        return [convert(reply, Build) for reply in self._done.get(job, ())]

    def built(self, launch: Launch, patience_s: float = 0.0) -> list[Config]:
        self._collect(patience_s if self._busy else 0.0)
        return [dict(job.config) for job in self._done if job[:2] == ("build", (launch.reference,))]

    def building(self, launch: Launch) -> dict[ConfigKey, float]:
        return {
            job.config: time.monotonic() - (deadline - self.timeout_s)
            for job, (_, deadline) in self._busy.items()
            if job[:2] == ("build", (launch.reference,))
        }

    def abandon(self, configs: Collection[ConfigKey] | None = None) -> None:
        for job in [job for job in self._busy if configs is None or job.config in configs]:
            self._busy.pop(job)[0].kill()

    def inherit(self, other: "ParallelCompiler") -> None:
        """Take over the answers of one that captured the same launches."""
        self._done |= other._done

    def close(self) -> None:
        self.abandon()
        while self._idle:
            self._idle.pop().close()

    def _finish(
        self, needed: list[_Job], ahead: Sequence[_Job] = (), deadline: float = math.inf
    ) -> dict[_Job, Any]:
        waiting = [job for job in dict.fromkeys([*needed, *ahead]) if job not in self._busy]
        self._collect(0)
        waiting = [job for job in reversed(waiting) if job not in self._done]
        missing = set(needed)
        while True:
            while waiting and self._has_room(waiting[-1]):
                if (job := waiting.pop()) not in self._busy and job not in self._done:
                    self._start(job)
            missing = {job for job in missing if job not in self._done}
            if not missing or (left_s := deadline - time.monotonic()) <= 0:
                return {job: self._done[job] for job in needed if job not in missing}
            self._collect(min(1.0, left_s))

    def _has_room(self, job: _Job) -> bool:
        """Builds and the brief requests are counted apart, so that none of those waits for a slow build."""
        return (
            sum((other.request == "build") == (job.request == "build") for other in self._busy) < self.workers
        )

    def _worker(self) -> Worker:
        return self._idle.pop() if self._idle else self.host.fork(as_compiler=True)

    def _start(self, job: _Job) -> None:
        worker = self._worker()
        trusted = {} if job.against is None else {"against": dict(job.against)}
        worker.send(job.request, launches=job.launches, config=dict(job.config), **trusted)
        self._busy[job] = worker, time.monotonic() + self.timeout_s

    def _collect(self, patience_s: float) -> None:
        raise_if_cancelled()
        if patience_s and self.turns.shared:
            self.turns.pause()
            patience_s = 0.0
        ready = wait([worker.connection for worker, _ in self._busy.values()], patience_s)
        for job, (worker, deadline) in list(self._busy.items()):
            if worker.connection not in ready and time.monotonic() < deadline:
                continue
            del self._busy[job]
            try:
                self._done[job] = worker.receive(0)
                self._idle.append(worker)
            except (WorkerDied, WorkerTimeout) as error:
                cause = f"took over {self.timeout_s:.0f} s" if isinstance(error, WorkerTimeout) else error
                failure = {"status": Status.COMPILE_ERROR, "detail": f"the compiler failed: {cause}"}
                self._done[job] = [failure] * len(job.launches)


def _jobs(method: str, launches: Sequence[Launch], configs: Iterable[Config]) -> list[_Job]:
    references = tuple(launch.reference for launch in launches)
    return [_Job(method, references, config_key(config)) for config in configs]


def _evidence_job(question: EvidenceQuestion) -> _Job:
    """Values that equal the script's are left out, so that one question is never asked in two spellings."""
    launch = question.launch
    fixed = {name: value for name, value in launch.constants.items() if name not in launch.derived}

    def changes(tiling: Config) -> ConfigKey:
        return config_key({name: value for name, value in tiling.items() if fixed.get(name) != value})

    return _Job("evidence", (launch.reference,), changes(question.tiling), changes(question.against))

"""`tuner rank a.py b.py`: orders whole implementations of one job by their time on a GPU.

An implementation, or candidate, is a script, which is executed in a child process. The reference is a script
that is trusted to be right. A script with a `task` is in KernelBench's format: the task's file defines a
`Model` and its inputs, and a candidate defines a `ModelNew` to replace it.

Every candidate is first forecast and compared with the reference on the CPU, and a language model may revise
the forecasts. With a budget, candidates are then checked and measured on the GPU one by one, but only while
their place is in doubt.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

from collectors.capture.find_script import find_script
from collectors.compile.parallel import usable_cores
from collectors.errors import InputError
from collectors.records.outcomes import Measurement, Status
from collectors.records.script import Script
from collectors.worker_pool import WorkerPool
from hardware_specs import GpuSpec
from surrogate.llm.forecaster import Forecaster
from surrogate.model.storage import choose_model
from tuner.commands.rank.checking import check_script, too_fast, with_verdict
from tuner.commands.rank.llm_blend import LlmBlend
from tuner.commands.rank.results import Implementation, ImplementationRanking
from tuner.commands.rank.timing import forecast_script, measure_script
from tuner.target import choose_target

SPEED_UPS = (0, 1, 2)
"""The values of p for which `fast_p` is reported."""
MAX_SCRIPTS_AT_ONCE = 8
"""A check on the CPU may take a few gigabytes of memory."""

WorkerSource = Callable[[str], AbstractContextManager[WorkerPool]]
"""Takes a script's path, and lends the child processes in which that script is to run."""


@dataclass(frozen=True)
class RankRequest:
    """The scripts to rank, and how."""

    paths: Sequence[Path]
    gpu: GpuSpec
    arguments: tuple[str, ...] = ()
    """The command-line arguments that every script gets."""
    reference: Path | None = None
    budget: int = 0
    """The most candidates to measure. Unless it is 0, `gpu` must be this machine's."""
    model: str | None = None
    """The value of `--model`. None means the shipped one."""


def rank_implementations(request: RankRequest, forecaster: Forecaster | None = None) -> ImplementationRanking:
    """Rank the user's own scripts. They are trusted, so they share one pool of processes and no sandbox."""
    ranker = ImplementationRanker(request)
    with WorkerPool() as workers:
        if request.budget:
            target = choose_target(workers.machine(), request.gpu, request.budget, replaying=False)
            if target.mode != "measured":
                raise InputError(
                    f"--budget measures on this machine, which has no {request.gpu.name}. "
                    "Leave out --budget to predict."
                )
        return ranker.rank(lambda path: nullcontext(workers), forecaster)


class ImplementationRanker:
    """A request whose files have been found and read, and are ready to be run."""

    def __init__(self, request: RankRequest) -> None:
        """Read the model and the scripts, and execute nothing. Raises InputError for a bad one."""
        self._request = request
        self._model = choose_model(request.model)
        self._reference = _find_reference(request.reference, request.arguments) if request.reference else None
        task = self._reference.task if self._reference else ""
        self._scripts = {str(path): find_script(path, request.arguments, task=task) for path in request.paths}
        if self._reference and not task and any(script.task for script in self._scripts.values()):
            raise InputError(
                f"{request.reference} has no `Model` and `get_inputs`, which the candidates' format needs."
            )

    def rank(self, workers_for: WorkerSource, forecaster: Forecaster | None = None) -> ImplementationRanking:
        """Forecast every candidate, with a language model's help if one is given, and spend the budget."""
        gpu_name = self._request.gpu.name
        measures_all = self._request.budget >= len(self._scripts)  # Then few are left to check on the CPU.
        with _side_by_side() as threads:
            pending_baseline = threads.submit(self._forecast_reference, workers_for)
            pending = [threads.submit(self._forecast, *named, workers_for) for named in self._scripts.items()]
            baseline = pending_baseline.result()
            candidates = [forecast.result() for forecast in pending]
        if not measures_all:
            candidates = self._check_on_cpu(candidates, baseline, workers_for)
        llm_blend = None
        if forecaster:
            llm_blend = LlmBlend(forecaster, gpu_name, candidates, anchor=baseline or _ordered(candidates)[0])
        revise = llm_blend.revised if llm_blend else _unchanged
        if not self._request.budget:
            return ImplementationRanking(gpu_name, _ordered(map(revise, candidates)), reference=baseline)

        def measure(candidate: Implementation, script: Script, reference: Script | None) -> Implementation:
            with workers_for(candidate.script) as workers:
                outcome = measure_script(script, reference, workers, self._request.gpu)
            floor_us = (baseline or candidate).speed_of_light_us
            measured = with_measurement(candidate, outcome, checked=reference is not None, floor_us=floor_us)
            if llm_blend:
                llm_blend.learn(measured)
            return measured

        def measure_candidate(candidate: Implementation) -> Implementation:
            return measure(candidate, self._scripts[candidate.script], self._reference)

        if baseline and self._reference:
            baseline = measure(baseline, self._reference, reference=None)
        candidates = measure_uncertain(candidates, measure_candidate, self._request.budget, revise)
        if measures_all:
            candidates = self._check_on_cpu(candidates, baseline, workers_for)
        return ImplementationRanking(
            gpu=gpu_name,
            implementations=_ordered(candidates),
            reference=baseline,
            fast_p=fast_p(candidates, baseline),
        )

    def _forecast(self, path: str, script: Script, workers_for: WorkerSource) -> Implementation:
        with workers_for(path) as workers:
            return forecast_script(path, script, workers, self._request.gpu, self._model)

    def _check_on_cpu(
        self, candidates: Sequence[Implementation], baseline: Implementation | None, workers_for: WorkerSource
    ) -> list[Implementation]:
        """Compare each candidate that works and was not measured with the reference, if there is one."""

        def check(candidate: Implementation) -> Implementation:
            if not self._reference or candidate.measured or candidate.status != Status.OK:
                return candidate
            with workers_for(candidate.script) as workers:
                verdict = check_script(
                    self._scripts[candidate.script], self._reference, workers, self._request.gpu
                )
            return with_verdict(candidate, verdict, baseline.speed_of_light_us if baseline else 0.0)

        with _side_by_side() as threads:
            return list(threads.map(check, candidates))

    def _forecast_reference(self, workers_for: WorkerSource) -> Implementation | None:
        """Forecast a reference in KernelBench's format. A plain one only checks outputs, and has no time."""
        if not (self._reference and self._reference.task):
            return None
        baseline = self._forecast(str(self._request.reference), self._reference, workers_for)
        if baseline.status != Status.OK:
            raise InputError(f"the reference {self._request.reference} is broken: {baseline.detail}")
        return baseline


@contextmanager
def _side_by_side() -> Iterator[Executor]:
    """Lend threads that each wait for one script's processes. An error does not wait for the others."""
    threads = ThreadPoolExecutor(min(usable_cores(), MAX_SCRIPTS_AT_ONCE))
    try:
        yield threads
    finally:
        threads.shutdown(wait=False, cancel_futures=True)


def _find_reference(path: Path, arguments: tuple[str, ...]) -> Script:
    """Find the reference. In KernelBench's format, the class to run is `Model`, and not `ModelNew`."""
    script = find_script(path, arguments)
    return replace(script, model="Model") if script.task else script


def _unchanged(candidate: Implementation) -> Implementation:
    return candidate


def measure_uncertain(
    candidates: Sequence[Implementation],
    measure: Callable[[Implementation], Implementation],
    budget: int,
    revise: Callable[[Implementation], Implementation] = _unchanged,
) -> list[Implementation]:
    """Measure up to `budget` candidates, each time the fastest whose place is in doubt. Return all, in order.

    `revise` updates a candidate's forecast, and is applied to all of them again after each measurement.
    """
    ranking = _ordered(map(revise, candidates))
    for _ in range(budget):
        working = [candidate for candidate in ranking if candidate.status == Status.OK]
        chosen = next((candidate for candidate in working if _is_in_doubt(candidate, working)), None)
        if not chosen:
            break
        measured = measure(chosen)
        updated = [measured if candidate is chosen else candidate for candidate in ranking]
        ranking = _ordered(map(revise, updated))
    return list(ranking)


def _is_in_doubt(candidate: Implementation, ranking: Sequence[Implementation]) -> bool:
    """Return whether a candidate is unmeasured, and leads, is flagged, or may swap with another."""
    if candidate.measured:
        return False
    if candidate is ranking[0] or candidate.flags:
        return True
    return any(_intervals_overlap(candidate, other) for other in ranking if other is not candidate)


def _intervals_overlap(first: Implementation, second: Implementation) -> bool:
    """Return whether two intervals overlap. A candidate with no forecast may take any time."""
    low_us = max(first.low_us or 0.0, second.low_us or 0.0)
    high_us = min(first.high_us or math.inf, second.high_us or math.inf)
    return low_us <= high_us


def with_measurement(
    candidate: Implementation, outcome: Measurement, checked: bool, floor_us: float
) -> Implementation:
    """Replace a forecast with a measurement. A time below `floor_us` cannot be honest, and is flagged."""
    time_us = outcome.time_us
    check = "on the GPU" if checked else ""
    if not time_us:
        return Implementation(
            script=candidate.script,
            status=outcome.status,
            detail=outcome.detail,
            measured=True,
            checked=checked,
            check=check,
        )
    return replace(
        candidate,
        detail="",
        time_us=time_us,
        low_us=time_us,
        high_us=time_us,
        measured=True,
        checked=checked,
        check=check,
        flags=too_fast(time_us, floor_us),
    )


def fast_p(candidates: Sequence[Implementation], reference: Implementation | None) -> dict[str, float] | None:
    """Return KernelBench's metric: for each p, the share that is right and has a speed-up of over p.

    Only the candidates that were measured or are broken count. None means that there is nothing to compare.
    """
    settled = [candidate for candidate in candidates if candidate.measured or candidate.status != Status.OK]
    if not (settled and reference and reference.time_us):
        return None
    times_us = [candidate.time_us for candidate in settled if candidate.time_us and not candidate.flags]
    return shares_faster([reference.time_us / time_us for time_us in times_us], len(settled))


def shares_faster(speed_ups: Sequence[float], total_count: int) -> dict[str, float]:
    """Return, for each p in `SPEED_UPS`, the number of speed-ups above p as a share of `total_count`."""
    shares = {}
    for threshold in SPEED_UPS:
        faster_count = sum(speed_up > threshold for speed_up in speed_ups)
        shares[str(threshold)] = faster_count / total_count
    return shares


def _ordered(candidates: Iterable[Implementation]) -> tuple[Implementation, ...]:
    """Sort by time, with the flagged candidates after the sound ones, and the broken ones last."""

    def sort_key(candidate: Implementation) -> tuple[bool, bool, float]:
        return candidate.status != Status.OK, bool(candidate.flags), candidate.time_us or math.inf

    return tuple(sorted(candidates, key=sort_key))

"""Lets the turns of several kernels overlap, on a machine with many cores.

One search seldom keeps all the cores busy, and it uses the GPU for only a twentieth of its time. So while one
waits for its compilers, another goes on. The GPU still does one thing at a time. The shapes of one kernel
keep their order, since each starts from the results of the last.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial

from collectors.records.launch import Launch
from tuner.results import Trial
from tuner.tuning.context import Mode, Observer, RunContext
from tuner.tuning.job import Job

CORES_PER_TURN = 4
MAX_TURNS = 4
"""More turns at once would wait for this process, which makes the forecasts of all."""


def turns_at_once(context: RunContext) -> int:
    """Return how many turns may overlap. A turn must end before a total budget says what the next gets."""
    if context.mode != Mode.MEASURED or context.llm_client or context.request.total_budget is not None:
        return 1
    return min(max(1, round(context.capture.compiler.workers / CORES_PER_TURN)), MAX_TURNS)


def queues_by_kernel(jobs: Sequence[Job], context: RunContext) -> list[list[Job]]:
    """Return the jobs of each kernel that will be searched, or none if no two turns could overlap."""
    by_kernel = defaultdict(list)
    for job in jobs:
        if not (job.skipped_because or job.launch.details.wraps_kernels):
            by_kernel[job.launch.kernel].append(job)
    if len(by_kernel) < 2 or turns_at_once(context) < 2:
        return []
    return list(by_kernel.values())


def take_side_by_side(
    kernel_queues: Sequence[Sequence[Job]], take_turn: Callable[[Job, Observer], None], context: RunContext
) -> None:
    """Give their turns to the jobs of the kernels whose launches the GPU has copied, if those are several.

    Any other launch is measured from inside the running script, and must wait. The run's observer hears of
    one kernel after another.
    """

    def has_copy(job: Job) -> bool:
        return context.device_factory.has_copy(job.launch, job.analysis.workload)

    queues = [queue for queue in kernel_queues if all(map(has_copy, queue))]
    if len(queues) < 2:
        return
    observers = [_HeldObserver(context.observer) for _ in queues]
    unfinished = list(observers)
    finished = set()

    def work_through(position: int) -> None:
        for job in queues[position]:
            take_turn(job, observers[position])
        finished.add(observers[position])
        while unfinished and unfinished[0] in finished:
            del unfinished[0]
            if unfinished:
                unfinished[0].pass_on()

    observers[0].pass_on()
    context.capture.compiler.turns.map(work_through, range(len(queues)), turns_at_once(context))


class _HeldObserver(Observer):
    """An observer that holds back the progress of turns, until it is told to pass that on to another."""

    def __init__(self, observer: Observer) -> None:
        self._observer = observer
        self._held: list[Callable[[], None]] = []
        self._is_holding = True

    def pass_on(self) -> None:
        self._is_holding = False
        while self._held:
            self._held.pop(0)()

    def kernel(self, launch: Launch, budget: int) -> None:
        self._receive(partial(self._observer.kernel, launch, budget))

    def stage(self, description: str) -> None:
        self._receive(partial(self._observer.stage, description))

    def resumed(self, trials: Sequence[Trial]) -> None:
        self._receive(partial(self._observer.resumed, trials))

    def revisit(self, launch: Launch, budget: int, trials: Sequence[Trial]) -> None:
        self._receive(partial(self._observer.revisit, launch, budget, trials))

    def trial(self, trial: Trial) -> None:
        self._receive(partial(self._observer.trial, trial))

    def _receive(self, report: Callable[[], None]) -> None:
        if self._is_holding:
            self._held.append(report)
        else:
            report()

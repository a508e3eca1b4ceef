"""The stage of a run that gives each job its turn. A job is one launch that is to be tuned.

In its turn a job gets a space and a pool of candidates. With a device, the pool is searched and a winner is
stored. With none, the best candidate is picked by its forecast.

A host function is Python code that launches kernels, and is tuned whole. Its turn comes after those of its
kernels, so that it can start from their winners.
"""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from collectors.devices.device import Device
from collectors.devices.replay import Replay
from collectors.errors import BaselineFailed, Uncheckable
from collectors.records.config import Config
from tuner.search.final_selection import Selection, selection_time_s
from tuner.search.llm_guide import LlmGuide
from tuner.search.loop import Search
from tuner.search.pool import CandidatePool
from tuner.search.prediction import predict_best
from tuner.search.proposers import Listed, Proposer, default_proposers
from tuner.search.strategy import Strategy
from tuner.search.transform_search import TransformPlan, TransformSearch, predict_transformed
from tuner.search.warm_start import WarmStart
from tuner.space.space import Space, listed_configs
from tuner.tuning.budget import Allowance, RunBudget
from tuner.tuning.context import Observer, RunContext
from tuner.tuning.job import Job, TunedJob
from tuner.tuning.launch_space import space_of
from tuner.tuning.launch_store import LaunchStore
from tuner.tuning.program.worth import can_follow, least_gain
from tuner.tuning.side_by_side import queues_by_kernel, take_side_by_side, turns_at_once
from tuner.tuning.transforming import transform_plan
from tuner.tuning.winner_choice import WinnerChoice

TRANSFORMING_SHARE = 0.4
"""The share of a budget that the search of the constants leaves for the transformations."""
SPACES_AT_ONCE = 6
"""The spaces of this many jobs are inferred together, so that their waits for the compiler overlap.

With no time limit it is twice the number of cores, if that is more. The first wait overlaps the script's
rerun.
"""


def search_jobs(jobs: Sequence[Job], context: RunContext, budget: RunBudget) -> list[TunedJob]:
    """Tune the jobs, starting with those that could save the most. Return the results in the given order."""
    queue = sorted(
        jobs, key=lambda job: (job.launch.details.wraps_kernels, bool(job.skipped_because), -job.saving_us)
    )
    turns = _Turns(context, budget)
    context.observer.planned(len(jobs))
    batch_size = SPACES_AT_ONCE
    if context.deadline == math.inf:
        batch_size = max(batch_size, 2 * context.capture.compiler.workers)
    if kernel_queues := queues_by_kernel(queue, context):
        _infer_spaces_ahead(queue[:batch_size], context, budget)  # The GPU makes its copies meanwhile.
        take_side_by_side(kernel_queues, turns.take_beside_others, context)
    waiting = [job for job in queue if job not in turns.results]
    for position, job in enumerate(waiting):
        if position % batch_size == 0:
            _infer_spaces_ahead(waiting[position : position + batch_size], context, budget)
        turns.take(job, context)
    return [turns.results[job] for job in jobs]


class _Turns:
    """The results of the jobs that have had their turns, on which the later ones build."""

    def __init__(self, context: RunContext, budget: RunBudget) -> None:
        self.results: dict[Job, TunedJob] = {}
        self._context = context
        self._budget = budget
        self._searched: list[Job] = []

    def take(self, job: Job, context: RunContext) -> None:
        earlier_turns = list(self.results.values())
        kernel_choices = _choices_of_inner_kernels(job, earlier_turns)
        follows = can_follow(job, self._searched)
        plan = transform_plan(job.launch, earlier_turns, context, follows)
        tuned = take_turn(job, context, self._budget.begin_turn(job), kernel_choices, follows, plan)
        self.results[job] = tuned
        if tuned.has_working_trial and not follows:
            self._searched.append(job)
        self._budget.end_turn(job, spent=tuned.search.spent if tuned.search else 0)

    def take_beside_others(self, job: Job, observer: Observer) -> None:
        self.take(job, replace(self._context, observer=observer))


def take_turn(
    job: Job,
    context: RunContext,
    allowance: Allowance,
    kernel_choices: Sequence[WinnerChoice],
    follows: bool = False,
    plan: TransformPlan | None = None,
) -> TunedJob:
    """Tune one job. For a host function, `kernel_choices` are the results for the kernels it launches.

    A job that `follows` gets no candidates but the script's, and the best of its kernel's other shapes.
    With a `plan`, the kernel's code is transformed too.
    """
    if job.skipped_because:
        return TunedJob(job, Selection.nothing(job.skipped_because))
    if context.mode.has_trials and not allowance.measurements:
        return TunedJob(job, Selection.nothing("Not tuned: the total budget was spent."))
    if time.monotonic() > allowance.deadline:
        return TunedJob(job, Selection.nothing("Not tuned: the time was up."))

    launch = job.launch
    request = context.request
    measurements = allowance.measurements if context.mode.has_trials else 0
    context.observer.kernel(launch, measurements)
    table = request.tables.get(launch.script.arguments)
    replay = Replay(table, launch, request.method) if table else None
    # The device starts the script now, which overlaps with inferring the space.
    device = _open_device(job, context, replay) if context.mode.has_trials else None
    bitwise = (request.bitwise or launch.deterministic) and not replay
    pool = context.predictor.pool(launch, space_of(launch, context, replay), bitwise)

    if launch.details.marked and not pool.space.tiling_values:
        if device:
            device.release()
        skipped = Selection.nothing("Not tuned, because no block size can change.")
        return TunedJob(job, skipped, budget=measurements, pool=pool)
    turn = _Turn(job, context, allowance, pool, replay, kernel_choices, follows, plan)
    return turn.search(device) if device else turn.predict()


def _infer_spaces_ahead(jobs: Sequence[Job], context: RunContext, budget: RunBudget) -> None:
    """Infer several spaces at once, and discard them. The compiler remembers its answers for the turns."""
    jobs = [job for job in jobs if not job.skipped_because]
    has_time = time.monotonic() < budget.searches_deadline
    if len(jobs) > 1 and has_time and not context.request.replay:
        context.capture.compiler.turns.map(lambda job: space_of(job.launch, context), jobs)


def _choices_of_inner_kernels(job: Job, tuned_jobs: Sequence[TunedJob]) -> list[WinnerChoice]:
    choices = {tuned.launch.call_digest: tuned.choice for tuned in tuned_jobs if tuned.choice}
    return [choices[digest] for digest in dict.fromkeys(job.launch.details.inner) if digest in choices]


def _open_device(job: Job, context: RunContext, replay: Replay | None) -> Device:
    return context.device_factory.open(
        job.launch,
        job.analysis.workload,
        context.request.method,
        replay,
        context.capture.sources,
        context.warn,
    )


@dataclass(frozen=True)
class _Turn:
    """A job's turn, from the point at which its pool exists."""

    job: Job
    context: RunContext
    allowance: Allowance
    pool: CandidatePool
    replay: Replay | None
    kernel_choices: Sequence[WinnerChoice]
    follows: bool
    plan: TransformPlan | None

    def predict(self) -> TunedJob:
        """Pick the best configuration by forecast."""
        selection = predict_best(
            self.pool, self._proposers(), self._listed(), self.allowance.deadline, self._llm_guide()
        )
        if self.plan and selection.best:
            plan = replace(self.plan, deadline=self.allowance.deadline)
            selection = replace(
                selection, transformed=predict_transformed(self.pool, selection.best.config, plan)
            )
        return TunedJob(self.job, selection, pool=self.pool)

    def search(self, device: Device) -> TunedJob:
        """Search on a device, going on from the stored trials, and then select and store the winner."""
        listed = self._listed()
        launch_store = LaunchStore(self.context, self.pool, self.replay)
        warm_start = launch_store.warm_start(listed)
        search = self._new_search(device, launch_store, warm_start)
        self._resume(search, launch_store, listed)
        choice = WinnerChoice(
            search,
            listed,
            launch_store,
            self.context,
            self.kernel_choices,
            self._transform_search(search, launch_store),
        )

        allowance = self.allowance
        baseline_failed = False
        try:
            time_left_s = allowance.deadline - time.monotonic()
            selecting_s = min(selection_time_s(self.pool, listed), time_left_s / 2)
            budget = allowance.measurements - allowance.reserved
            withheld = int(TRANSFORMING_SHARE * budget) if self.plan else 0
            search.run(listed, budget - withheld, allowance.deadline - selecting_s)
            search.raise_budget(withheld)
            choice.select()
        except Uncheckable as error:
            # A marked host function runs in our edited copy, so its failure need not be the script's.
            baseline_failed = isinstance(error, BaselineFailed) and not self.job.launch.details.marked
            choice.give_up(f"Not tuned, because {error}.")
        return TunedJob(
            self.job,
            choice,
            budget=allowance.measurements,
            pool=self.pool,
            warm_start_sources=warm_start.sources,
            baseline_failed=baseline_failed,
        )

    def _new_search(self, device: Device, launch_store: LaunchStore, warm_start: WarmStart) -> Search:
        proposers = [] if self.follows and warm_start.winners else self._proposers()
        if not self.replay:
            remembered = [*warm_start.winners, *self._kernel_winners_in(self.pool.space)]
            proposers.insert(0, Listed(remembered, "memory"))
        llm_guide = self._llm_guide()
        if self.replay or llm_guide:
            strategy = Strategy()  # A replay must not depend on the clock, and a language model is slow.
        else:
            strategy = replace(self._live_strategy(), least_gain=least_gain(self.job))
        return Search(
            self.pool,
            proposers,
            device,
            on_trial=launch_store.record,
            repeatable=bool(self.replay),
            warm_start=warm_start,
            strategy=strategy,
            llm_guide=llm_guide,
        )

    def _live_strategy(self) -> Strategy:
        compiler = self.context.capture.compiler
        cores: float = compiler.workers
        if compiler.turns.shared:  # More than an equal share, since the other turns are not always compiling.
            cores /= math.sqrt(turns_at_once(self.context))
        return Strategy.live(self.allowance.patience, self.allowance.measurements, cores)

    def _transform_search(self, search: Search, launch_store: LaunchStore) -> TransformSearch | None:
        if not self.plan:
            return None
        plan = replace(self.plan, round_s=self._live_strategy().patience_s, deadline=self.allowance.deadline)
        return TransformSearch(search, plan, launch_store.saved_variants(), launch_store.record)

    def _resume(self, search: Search, launch_store: LaunchStore, listed: Sequence[Config]) -> None:
        wrong_results = launch_store.wrong_results(listed)
        self.pool.add_wrong([trial.config for trial in wrong_results])
        search.resume(launch_store.resumable(listed, wrong_results), self.allowance.measurements)
        self.context.observer.resumed(search.trials)

    def _listed(self) -> list[Config]:
        """Return the configurations that the script lists. A replay knows only those in its table."""
        listed = listed_configs(self.job.launch, self.pool.space.values)
        if self.replay:
            rows = self.replay.configs
            return [config for config in listed if config in rows]
        return listed

    def _proposers(self) -> list[Proposer]:
        if self.replay:
            return [Listed(self.replay.configs, "table")]
        return default_proposers(self.context.request.seed)

    def _llm_guide(self) -> LlmGuide | None:
        if not self.context.llm_client:
            return None
        rows = self.replay.configs if self.replay else None
        return LlmGuide(self.pool, self.context.llm_client, self.context.llm_forecaster, rows)

    def _kernel_winners_in(self, space: Space) -> list[Config]:
        """Return the winners of a host function's kernels, as configurations of the function's space."""
        configs: list[Config] = []
        for choice in self.kernel_choices:
            if choice.winner:
                values = {**self.job.launch.constants, **choice.winner.config}
                configs.append({name: values[name] for name in space.values})
        return [config for config in configs if space.contains(config)]

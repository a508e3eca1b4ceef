"""The records that pass between the stages of a run: a launch that is to be tuned, and one that has been."""

from collections.abc import Sequence
from dataclasses import dataclass

from collectors.records.config import options_of
from collectors.records.launch import Launch
from collectors.records.outcomes import Analysis
from perfmodel.explain import speed_of_light_us
from perfmodel.lowering.plan import Plan
from tuner.search.final_selection import Selection
from tuner.search.loop import Search
from tuner.search.pool import CandidatePool
from tuner.search.predictor import Predictor
from tuner.tuning.context import RunContext
from tuner.tuning.winner_choice import WinnerChoice
from tuner.winners.winner import Winner

MIN_SAVING = 0.03
"""The share of its time that any launch is assumed able to save, even at the speed of light."""


@dataclass(frozen=True, eq=False)
class Job:
    """A launch that the run is to tune. A job is equal only to itself."""

    launch: Launch
    analysis: Analysis
    """The analysis of the launch as the script makes it."""
    saving_us: float
    """The most time that tuning could save over all of the launch's calls. Budgets are divided by this."""
    forecast_us: float = 0.0
    """The time of all those calls, as the script makes them. Both are 0 if there is no forecast."""
    program_share: float | None = None
    """The share of the program's time that those calls take, if the search is to be in proportion."""
    skipped_because: str = ""
    """A note for the user, if the launch is not worth a search."""


@dataclass(frozen=True, eq=False)
class TunedJob:
    """A job whose turn has come and gone, with what came of it."""

    job: Job
    outcome: WinnerChoice | Selection
    """After a search, a choice that later stages may revise. Otherwise a prediction, or why there is none."""
    budget: int = 0
    """The most measurements that the job was given."""
    pool: CandidatePool | None = None
    """None if the job was skipped."""
    warm_start_sources: tuple[str, ...] = ()
    """Descriptions of the earlier searches that steered this one."""
    baseline_failed: bool = False
    """Whether the script's own configuration faulted when it was run by itself."""

    @property
    def launch(self) -> Launch:
        return self.job.launch

    @property
    def choice(self) -> WinnerChoice | None:
        """The choice of a winner, if the launch was searched on a device."""
        return self.outcome if isinstance(self.outcome, WinnerChoice) else None

    @property
    def search(self) -> Search | None:
        return self.choice.search if self.choice else None

    @property
    def has_working_trial(self) -> bool:
        return bool(self.search and self.search.best())

    @property
    def selection(self) -> Selection:
        """The baseline and the best configuration, as they stand."""
        return self.outcome.selection if isinstance(self.outcome, WinnerChoice) else self.outcome

    @property
    def winner(self) -> Winner | None:
        """The record that is stored for serving, if any."""
        return self.choice.winner if self.choice else None


def make_jobs(launches: Sequence[Launch], context: RunContext) -> list[Job]:
    """Analyse each launch as the script makes it, and forecast what tuning the launch could save."""
    analyses = context.capture.compiler.analyse_own(launches)
    return [
        _job(launch, analysis, context.predictor) for launch, analysis in zip(launches, analyses, strict=True)
    ]


def _job(launch: Launch, analysis: Analysis, predictor: Predictor) -> Job:
    """Make a job whose saving is the time that the launch's calls would save at the hardware's peak rates."""
    workload = analysis.workload
    if workload is None:
        return Job(launch, analysis, saving_us=0.0)
    options = options_of(launch.options)
    [forecast] = predictor.model.forecast([(workload, options, None)], predictor.gpu, "graph")
    floor_us = speed_of_light_us(Plan(workload, options, predictor.gpu)) + forecast.limits_us["launch"]
    saving_us = max(forecast.time_us - floor_us, MIN_SAVING * forecast.time_us)
    return Job(launch, analysis, launch.calls * saving_us, forecast_us=launch.calls * forecast.time_us)

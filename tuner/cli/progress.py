"""Shows the progress of `tuner run` while it searches.

A trial is one configuration of a kernel that was tried, with its time or its failure. On a terminal there is
a live bar, and a line for each trial that is the best so far. Anywhere else, every trial gets a line. A
run of many launches prints only the bar, or a few lines that count the launches.
"""

import json
import math
from collections.abc import Sequence

from rich.console import Console
from rich.progress import BarColumn, TextColumn, TimeElapsedColumn
from rich.progress import Progress as Bars

from collectors.records.config import ConfigKey, config_key
from collectors.records.launch import Launch
from tuner.cli.display import shows_each_launch
from tuner.cli.output import open_console
from tuner.formatting import describe_profile, format_config, format_cost
from tuner.results import Decision, Profile, Trial
from tuner.tuning.context import Observer

BAR_WIDTH = 20
COUNTING_LINES = 4
"""The most lines that count the launches of a large run, where there is no bar."""


class Progress(Observer):
    """An observer of a run that writes to standard error. The run calls each hook as things happen."""

    def __init__(self, results: Console, keep_decisions: bool) -> None:
        """Prepare the bar. Only the run's headline and its profile go to the `results` console."""
        self.decisions: list[str] = []
        """With `keep_decisions`, a line of JSON for each decision of the search, for `--decisions`."""
        self._results = results
        self._keep_decisions = keep_decisions
        self._console = open_console(to_stderr=True)
        self._bars = Bars(
            BarColumn(BAR_WIDTH),
            TimeElapsedColumn(),
            TextColumn("{task.description}", markup=False),
            console=self._console,
            transient=True,
            disable=not self._console.is_terminal,
        )
        self._bar = self._bars.add_task("", total=None)
        # The launch that is being searched, the most configurations that it may run, and its trials so far.
        self._launch: Launch | None = None
        self._budget = 0
        self._trials: dict[ConfigKey, Trial] = {}
        self._planned = 0
        self._begun: set[str] = set()
        """The call digests of the launches whose turn has come, out of so many planned."""
        self._sampling_lines: list[str] = []

    def begin(self, headline: str) -> None:
        """Print the line that says which GPU the run is for, and whether it measures."""
        self._results.print(headline, style="bold")

    def profiled(self, profile: Profile) -> None:
        self._results.print(describe_profile(profile))

    def sampled(self, kernel: str, chosen: int, shapes: int) -> None:
        """Note that only some of a kernel's many shapes will be tuned."""
        self._sampling_lines.append(
            f"{kernel}: {chosen} of {shapes} shapes stand for all, within one budget."
        )

    def planned(self, launches: int) -> None:
        self._planned = launches
        if shows_each_launch(len(self._sampling_lines)):
            for line in self._sampling_lines:
                self._console.print(line)

    def kernel(self, launch: Launch, budget: int) -> None:
        """Start the bar again, for the search of another launch."""
        self._launch = launch
        self._budget = budget
        self._trials = {}
        self._detail(f"{launch.kernel}({launch.signature})")
        if launch.call_digest not in self._begun:
            self._begun.add(launch.call_digest)
            self._count_launches()
        self._bars.reset(self._bar, total=budget or None)
        self._bars.start()
        self.stage("forecasting candidates")

    def stage(self, description: str) -> None:
        """Set the text beside the bar."""
        if self._launch and not shows_each_launch(self._planned):
            description = f"launch {len(self._begun)} of {self._planned}: {description}"
        self._bars.update(self._bar, description=description)

    def resumed(self, trials: Sequence[Trial]) -> None:
        """Count the trials that a previous run of the same command saved."""
        self._set_trials(trials)
        if trials:
            self._detail(f"  resuming after {len(trials)} saved trials")

    def revisit(self, launch: Launch, budget: int, trials: Sequence[Trial]) -> None:
        """Go back to a launch whose search was begun, unless it is still the current one."""
        if launch is not self._launch:
            self.kernel(launch, budget)
            self._set_trials(trials)

    def trial(self, trial: Trial) -> None:
        """Show a new trial. It counts against the budget only if it ran on the GPU."""
        self._trials[config_key(trial.config)] = trial
        spent = sum(tried.status.ran for tried in self._trials.values())
        best = min(self._trials.values(), key=lambda tried: tried.cost or math.inf)
        self._bars.update(self._bar, completed=spent)
        self.stage(f"{spent} measured, best {format_cost(best)}")
        if not self._console.is_terminal or trial is best:
            outcome = format_cost(trial) if trial.time_us else trial.status
            self._detail(f"  {spent:3}/{self._budget} {outcome:>16}  {format_config(trial.config)}")

    def decided(self, launch: Launch, decisions: Sequence[Decision]) -> None:
        """Keep the search's reasons for compiling, measuring or dropping each configuration."""
        if not self._keep_decisions:
            return
        for decision in decisions:
            record = {"kernel": launch.kernel, "signature": launch.signature, **vars(decision)}
            self.decisions.append(f"{json.dumps(record)}\n")

    def close(self) -> None:
        """Remove the bar."""
        if self._console.is_terminal:
            self._bars.stop()

    def _detail(self, line: str) -> None:
        if shows_each_launch(self._planned):
            self._console.print(line)

    def _count_launches(self) -> None:
        is_due = (len(self._begun) - 1) % math.ceil(max(1, self._planned) / COUNTING_LINES) == 0
        if is_due and not (self._console.is_terminal or shows_each_launch(self._planned)):
            self._console.print(f"Tuning launch {len(self._begun)} of {self._planned}.")

    def _set_trials(self, trials: Sequence[Trial]) -> None:
        self._trials = {config_key(trial.config): trial for trial in trials}

"""Shows the progress of `tuner run` while it searches.

A trial is one configuration of a kernel that was tried, with its time or its failure. Each trial that is the
best so far gets a line, and with `--verbose` so do the others. On a terminal there is a live bar too. A run
of many launches prints only the bar, or a few lines that count the launches.
"""

import json
import math
from collections.abc import Sequence

from rich.progress import BarColumn, TextColumn, TimeElapsedColumn
from rich.progress import Progress as Bars
from rich.table import Column

from collectors.records.config import ConfigKey, config_key
from collectors.records.launch import Launch
from collectors.records.transformations import split
from tuner.cli.display import is_verbose, shows_each_launch
from tuner.cli.output import open_terminal
from tuner.cli.terminal import Terminal
from tuner.formatting import describe_profile, format_cost, format_variant, status_label
from tuner.results import Decision, Profile, Trial
from tuner.tuning.context import Observer

BAR_WIDTH = 20
COUNTING_LINES = 4
"""The most lines that count the launches of a large run, where there is no bar."""


class Progress(Observer):
    """An observer of a run that writes to standard error. The run calls each hook as things happen."""

    def __init__(self, results: Terminal, keep_decisions: bool) -> None:
        """Prepare the bar. Only the run's headline and its profile go to the `results` terminal."""
        self.decisions: list[str] = []
        """With `keep_decisions`, a line of JSON for each decision of the search, for `--decisions`."""
        self._results = results
        self._keep_decisions = keep_decisions
        self._terminal = open_terminal(to_stderr=True)
        self._console = self._terminal.console
        self._bars = Bars(
            BarColumn(BAR_WIDTH),
            TimeElapsedColumn(),
            TextColumn("{task.description}", markup=False, table_column=Column(overflow="fold")),
            console=self._console,
            transient=True,
            disable=not self._console.is_terminal,
        )
        self._bar = self._bars.add_task("", total=None)
        # The launch that is being searched, the most configurations that it may run, and its trials so far.
        self._launch: Launch | None = None
        self._budget = 0
        self._trials: dict[ConfigKey, Trial] = {}
        self._is_announced = False
        """Whether a line has named the launch. A search that tries nothing needs none."""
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
            f"{kernel} has {shapes} shapes. {chosen} of them are tuned, and share one budget."
        )

    def planned(self, launches: int) -> None:
        self._planned = launches
        if shows_each_launch(len(self._sampling_lines)):
            for line in self._sampling_lines:
                self._terminal.print(line)

    def kernel(self, launch: Launch, budget: int) -> None:
        """Start the bar again, for the search of another launch."""
        self._launch = launch
        self._budget = budget
        self._trials = {}
        self._is_announced = False
        if is_verbose():
            self._announce(launch)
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
            self._detail(f"resuming after {len(trials)} saved trials")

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
        if (trial is best and trial.time_us) or is_verbose():
            outcome = format_cost(trial) if trial.time_us else status_label(trial.status)
            self._detail(f"{spent:2}/{self._budget} {outcome:>10}", format_variant(*split(trial.config)))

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

    def _detail(self, *cells: str) -> None:
        """Print a line on the current search, unless the run has too many launches."""
        if not (self._launch and shows_each_launch(self._planned)):
            return
        if not self._is_announced:
            self._announce(self._launch)
        self._terminal.fields([cells])

    def _announce(self, launch: Launch) -> None:
        shapes = f"({launch.signature})" if self._planned > 1 else ""
        lines = "" if is_verbose() else ", showing each new best"
        self._terminal.print(f"Tuning {launch.kernel}{shapes}{lines}:")
        self._is_announced = True

    def _count_launches(self) -> None:
        is_due = (len(self._begun) - 1) % math.ceil(max(1, self._planned) / COUNTING_LINES) == 0
        if is_due and not (self._console.is_terminal or shows_each_launch(self._planned)):
            self._terminal.print(f"Tuning launch {len(self._begun)} of {self._planned}.")

    def _set_trials(self, trials: Sequence[Trial]) -> None:
        self._trials = {config_key(trial.config): trial for trial in trials}

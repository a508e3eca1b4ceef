"""Live progress: a bar on a terminal, and a line for each trial anywhere else."""

import json
import math
from collections.abc import Sequence

from rich.console import Console
from rich.progress import BarColumn, TextColumn, TimeElapsedColumn
from rich.progress import Progress as Bars

from collectors.records.config import ConfigKey, config_key
from collectors.records.launch import Launch
from tuner.formatting import format_config, format_cost
from tuner.results import Decision, Trial
from tuner.tuning.context import Observer


class Progress(Observer):
    """Writes progress to standard error. Only the headline goes to the `results` console."""

    def __init__(self, results: Console, keep_decisions: bool) -> None:
        self._results, self._keep_decisions = results, keep_decisions
        self.decisions: list[str] = []
        """The lines of JSON for `--decisions`."""
        self._console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
        text = TextColumn("{task.description}", markup=False)
        self._bars = Bars(
            BarColumn(20),
            TimeElapsedColumn(),
            text,
            console=self._console,
            transient=True,
            disable=not self._console.is_terminal,
        )
        self._task = self._bars.add_task("", total=None)
        self._budget = 0
        self._launch: Launch | None = None
        self._trials: dict[ConfigKey, Trial] = {}

    def begin(self, headline: str) -> None:
        self._results.print(headline, style="bold")

    def sampled(self, kernel: str, chosen: int, shapes: int) -> None:
        self._console.print(f"{kernel}: {chosen} of {shapes} shapes stand for all, within one budget.")

    def kernel(self, launch: Launch, budget: int) -> None:
        self._launch, self._budget, self._trials = launch, budget, {}
        self._console.print(f"{launch.kernel}({launch.signature})")
        self._bars.reset(self._task, total=budget or None)
        self._bars.start()
        self.stage("forecasting candidates")

    def stage(self, description: str) -> None:
        self._bars.update(self._task, description=description)

    def resumed(self, trials: Sequence[Trial]) -> None:
        self._trials = {config_key(trial.config): trial for trial in trials}
        if trials:
            self._console.print(f"  resuming after {len(trials)} saved trials")

    def revisit(self, launch: Launch, budget: int, trials: Sequence[Trial]) -> None:
        if launch is not self._launch:
            self.kernel(launch, budget)
            self._trials = {config_key(trial.config): trial for trial in trials}

    def trial(self, trial: Trial) -> None:
        self._trials[config_key(trial.config)] = trial
        spent = sum(trial.status.ran for trial in self._trials.values())
        best = min(self._trials.values(), key=lambda trial: trial.cost or math.inf)
        self._bars.update(self._task, completed=spent)
        self.stage(f"{spent} measured, best {format_cost(best)}")
        if not self._console.is_terminal or trial is best:
            outcome = format_cost(trial) if trial.time_us else trial.status
            self._console.print(f"  {spent:3}/{self._budget} {outcome:>16}  {format_config(trial.config)}")

    def decided(self, launch: Launch, decisions: Sequence[Decision]) -> None:
        for decision in decisions if self._keep_decisions else ():
            line = {"kernel": launch.kernel, "signature": launch.signature, **vars(decision)}
            self.decisions.append(f"{json.dumps(line)}\n")

    def close(self) -> None:
        if self._console.is_terminal:
            self._bars.stop()

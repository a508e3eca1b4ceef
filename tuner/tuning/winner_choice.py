"""Chooses the winner of one searched launch, and keeps the store in step with that choice.

The winner is the configuration that serving will launch in place of the script's, which is the baseline. It
is first selected when the search ends. Later stages of the run may revise it: trials of other shapes' best
configurations can find a better one, and the ranks of a distributed script must agree on one.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

from collectors.records.config import Config
from collectors.records.outcomes import Status
from tuner.results import Choice, Trial
from tuner.search.final_selection import Selection, select_winner
from tuner.search.loop import Search
from tuner.search.pool import Candidate
from tuner.search.transform_search import TransformSearch
from tuner.tuning.context import RunContext
from tuner.tuning.launch_store import LaunchStore
from tuner.tuning.ranks import twins_of
from tuner.winners.winner import Winner


class WinnerChoice:
    """The search of one launch, with the winner that has been chosen from its trials so far."""

    def __init__(
        self,
        search: Search,
        listed: Sequence[Config],
        launch_store: LaunchStore,
        context: RunContext,
        kernel_choices: Sequence["WinnerChoice"],
        transform_search: TransformSearch | None,
    ) -> None:
        """For a host function, `kernel_choices` are the choices for the kernels that it launches."""
        self.search = search
        self.listed = listed
        """The configurations that the script would time itself."""
        self.transform_search = transform_search
        self.selection = Selection.nothing()
        self.winner: Winner | None = None
        """The record in the store, if the selection is fit to be served."""
        self.is_provisional = False
        """Whether the winner has yet to match the script's autotuner in the whole program."""
        self._launch = search.pool.launch
        self._launch_store = launch_store
        self._context = context
        self._kernel_choices = kernel_choices
        self._leader_when_selected: list[Trial] | None = None
        """A list of the best trial at the last selection, which is empty if none had worked."""

    @property
    def servable_config(self) -> Config | None:
        """The best configuration, unless an untimed one of the script's list may be faster."""
        if self.selection.best and self.selection.beats_list:
            return self.selection.best.config
        return None

    def select(self) -> None:
        """Select and store the winner, unless the best trial is unchanged, and release the device.

        A launch that other ranks make too stores nothing until `settle_on`.
        """
        if self._leader_when_selected != self.search.best()[:1]:
            self._context.observer.stage("checking and re-timing the finalists")
            if self.transform_search and self._leader_when_selected is None:
                self.transform_search.prepare()
            launches = self._context.capture.launches
            list_deadline = -math.inf if self._context.request.replay else self._context.deadline
            selection = select_winner(self.search, self.listed, list_deadline)
            if not selection.beats_list and self._will_be_timed_in_program():
                selection = replace(selection, beats_list=True)
                self.is_provisional = True
            self.selection = self._with_transformed(self._unless_kernels_gain_more(selection))
            self._leader_when_selected = self.search.best()[:1]
            if not twins_of(self._launch, launches):
                self.winner = self._launch_store.save_winner(self.selection)
        self.search.device.release()

    def give_up(self, note: str) -> None:
        """Select nothing, for the reason in `note`, and release the device."""
        self.selection = Selection.nothing(note)
        self.search.device.release()

    def measure_late(self, candidate: Candidate, reason: str, budget: int) -> None:
        """Measure one more candidate after the search. `budget` is shown with the progress."""
        self._context.observer.revisit(self._launch, budget, self.search.trials)
        self.search.measure([candidate], reason)

    def saving_with(self, config: Config, budget: int) -> float | None:
        """Measure and check another rank's winner. Return the us that it saves here, or None if it fails."""
        search = self.search
        baseline = self.selection.baseline
        if not baseline or config.keys() != search.pool.space.values.keys():
            return None
        if not any(trial.config == config for trial in search.trials):
            [candidate] = search.pool.add([config], "another rank")
            self.measure_late(candidate, "all ranks need one configuration", budget)
        trial = self._working_trial(config)
        may_win = trial is not None and self._passes_final_checks(trial)
        search.device.release()
        baseline_trial = self._working_trial(baseline.config)
        if not (may_win and trial and baseline_trial):
            return None
        return (baseline_trial.time_us or 0.0) - (trial.time_us or 0.0)

    def settle_on(self, config: Config) -> None:
        """Store the configuration that the ranks agree on as the winner. It has passed `saving_with`."""
        best = self.selection.best
        if not best or best.config != config:
            time_us = self.search.best([config])[0].time_us
            self.selection = Selection(
                baseline=self.selection.baseline,
                best=Choice(config, time_us, measured=True),
                note="It gets the configuration of the other ranks, so that their results agree to the bit.",
            )
        self.selection = replace(self.selection, beats_list=True)
        self.winner = self._launch_store.save_winner(self.selection)

    def settle_on_baseline(self, note: str) -> None:
        """Store no winner, and withdraw any earlier one, for the reason in `note`."""
        self.selection = replace(self.selection, best=self.selection.baseline, note=note, transformed=None)
        self._launch_store.withdraw_winner()
        self.winner = None

    def _with_transformed(self, selection: Selection) -> Selection:
        """Search the transformations after the first selection. A later one keeps them if they still win."""
        best = selection.best
        if not (self.transform_search and selection.beats_list and best and best.time_us):
            return selection
        transformed = self.selection.transformed
        if self._leader_when_selected is None:
            self.winner = self._launch_store.save_winner(selection)  # In case the run is killed.
            self._context.observer.stage("transforming the kernel")
            transformed = self.transform_search.run(best)
        if not transformed or transformed.time_us >= best.time_us:
            return selection
        transformed = replace(transformed, bitwise=transformed.bitwise and selection.bitwise)
        return replace(selection, transformed=transformed, note="")

    def _will_be_timed_in_program(self) -> bool:
        """Return whether the run ends by timing this kernel against the choice of the script's autotuner."""
        profile = self._context.profile
        return bool(profile and profile.steady.calls[self._launch.kernel]) and not self.search.pool.bitwise

    def _working_trial(self, config: Config) -> Trial | None:
        return next(iter(self.search.best([config])), None)

    def _passes_final_checks(self, trial: Trial) -> bool:
        """Return whether a trial passes a finalist's checks, and gives the script's own bits if it must."""
        if self.search.confirm(trial).status != Status.OK:
            return False
        return not self.search.pool.bitwise or self.search.gives_script_bits(trial)

    def _unless_kernels_gain_more(self, selection: Selection) -> Selection:
        """Keep a host function's baseline if the winners of its kernels save more time.

        Those winners are served only while the function runs with the script's values.
        """
        baseline = selection.baseline
        best = selection.best
        if not (baseline and best):
            return selection
        kernels_saving_us = 0.0
        for choice in self._kernel_choices:
            if choice.winner and choice.winner.baseline_us:
                kernels_saving_us += choice.winner.baseline_us - choice.winner.served_us
        function_saving_us = (baseline.time_us or 0) - (best.time_us or 0)
        if 0 < function_saving_us < kernels_saving_us:
            return Selection.keeping(baseline, "Its kernels' own winners save more, so the baseline is kept.")
        return selection

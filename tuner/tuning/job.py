"""Tunes one launch: finds its space, searches it, and selects the winner."""

import math
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from collectors.devices.device import Device
from collectors.devices.replay import Replay
from collectors.errors import BaselineFailed, Uncheckable
from collectors.records.config import Config, Setting
from collectors.records.launch import Launch
from collectors.records.outcomes import Analysis, Status
from perfmodel.explain import arithmetic
from tuner.backends.registry import backend_of, infer_space
from tuner.results import Choice, KernelResult, Load, Trial
from tuner.search.budget_split import saving_us
from tuner.search.final_selection import Selection, select_winner, selection_time_s
from tuner.search.frozen_cost import frozen_cost_notes
from tuner.search.llm_guide import LlmGuide
from tuner.search.loop import Search
from tuner.search.pool import CandidatePool
from tuner.search.prediction import predict_best
from tuner.search.proposers import Listed, default_proposers
from tuner.search.strategy import Strategy
from tuner.search.vetting import Limit
from tuner.search.warm_start import WarmStart
from tuner.space.constraints import parse_constraint
from tuner.space.overrides import typed_overrides
from tuner.space.space import Space, Values, listed_configs, space_of_rows
from tuner.tuning.context import RunContext
from tuner.tuning.launch_store import LaunchStore
from tuner.tuning.ranks import twins_of
from tuner.winners.winner import Winner


class Job:
    def __init__(self, launch: Launch, base: Analysis, context: RunContext) -> None:
        self.name, self.family, self.launch, self._context = launch.kernel, launch.family, launch, context
        self._base = base
        self.saving_us = saving_us(launch, self._base.workload, context.gpu, context.model)
        self.budget = self.allowed = 0
        """`allowed` is less the part of the budget that was passed on to other launches."""
        self.search: Search | None = None
        self.winner: Winner | None = None
        self._pool: CandidatePool | None = None
        self._launch_store: LaunchStore | None = None
        self._broken = False
        self.inner: list[Job] = []
        self.outer: list[Job] = []
        """The jobs of the kernels that a host function launches, and of the functions that launch it."""
        self._listed: list[Config] = []
        self._warm_start, self._selection = WarmStart(), Selection(None, None)
        self._selected_for: list[Trial] | None = None

    @property
    def spent(self) -> int:
        return self.search.spent if self.search else 0

    def probe(self) -> None:
        """Ask the compiler what `tune` will, to infer the space. It remembers its answers."""
        if not self._context.request.replay:
            space_of(self.launch, self._context)

    def tune(self, budget: int, reserved: int, deadline: float, patience: float) -> None:
        """Search, or only predict if there is no device. `reserved` measurements are left unspent."""
        context, launch, request = self._context, self.launch, self._context.request
        if time.monotonic() > deadline or (context.store and not budget):
            cause = "time was up" if budget else "total budget was spent"
            self._selection = Selection(None, None, f"Not tuned: the {cause}.")
            return
        self.budget = budget if context.store else 0
        context.observer.kernel(launch, self.budget)
        table = request.tables.get(launch.script.arguments)
        replay = Replay(table, launch, request.method) if table else None
        device = self._open(replay) if context.store else None
        space, compiler = space_of(launch, context, replay), context.capture.compiler
        bitwise = (request.bitwise or launch.deterministic) and not replay
        pool = context.predictor.pool(launch, space, bitwise)
        self._pool = pool
        if launch.details.marked and not space.tiling_values:
            self._selection = Selection(None, None, "Not tuned, because no block size can change.")
            return device.release() if device else None
        rows = replay.configs if replay else None
        listed = listed_configs(launch, space.values)
        self._listed = [config for config in listed if rows is None or config in rows]
        proposers = default_proposers(request.seed) if rows is None else [Listed(rows, "table")]
        llm_guide = LlmGuide(pool, context.client, context.forecaster, rows) if context.client else None
        if not (device and context.store):
            self._selection = predict_best(pool, proposers, self._listed, deadline, llm_guide)
            return
        self._launch_store = launch_store = LaunchStore(context.store, context, pool, replay)
        self._warm_start = launch_store.warm_start(self._listed)
        proposers = (
            proposers
            if replay
            else [Listed([*self._warm_start.winners, *self._inner_winners(space)], "memory"), *proposers]
        )
        unhurried = replay or llm_guide
        strategy = Strategy() if unhurried else Strategy.within(patience, budget, compiler.workers)
        self.search = search = Search(
            pool, proposers, device, launch_store.record, bool(replay), self._warm_start, strategy, llm_guide
        )
        wrong_results = launch_store.wrong_results(self._listed)
        pool.add_wrong([trial.config for trial in wrong_results])
        search.resume(launch_store.resumable(self._listed, wrong_results), budget)
        context.observer.resumed(search.trials)
        try:
            reserve_s = min(selection_time_s(pool, self._listed), (deadline - time.monotonic()) / 2)
            search.run(self._listed, budget - reserved, deadline - reserve_s)
            self.select_winner()
        except Uncheckable as error:
            self._broken = isinstance(error, BaselineFailed) and not launch.details.marked
            self._selection = Selection(None, None, f"Not tuned, because {error}.")
            device.release()

    def revisit(self) -> None:
        """Tell the observer that further trials are this launch's."""
        assert self.search
        self._context.observer.revisit(self.launch, self.budget, self.search.trials)

    def select_winner(self) -> None:
        """Select and store the winner, unless the best trial is unchanged, and release the device.

        A launch that has twins on other ranks stores nothing until `settle_on`.
        """
        assert self.search and self._launch_store
        if self._selected_for != self.search.best()[:1]:
            self._context.observer.stage("checking and re-timing the finalists")
            shapes = sum(other.family == self.family for other in self._context.capture.launches)
            self._selection = select_winner(self.search, self._listed, many_shapes=shapes > 1)
            self._selection = self._unless_kernels_gain_more(self._selection)
            self._selected_for = self.search.best()[:1]
            if not twins_of(self.launch, self._context.capture.launches):
                self.winner = self._launch_store.save_winner(self._selection)
        self.search.device.release()

    def adopt(self, config: Config) -> float | None:
        """Measure and check another rank's winner. Return the time it saves here, or None if it fails."""
        search = self.search
        baseline = self._selection.baseline
        if not (search and baseline and config.keys() == search.pool.space.values.keys()):
            return None
        if not any(trial.config == config for trial in search.trials):
            self.revisit()
            search.measure(search.pool.add([config], "another rank"), "all ranks need one configuration")
        trial = next(iter(search.best([config])), None)
        passed = trial is not None and _may_win(search, trial)
        search.device.release()
        baseline_trial = next(iter(search.best([baseline.config])), None)
        if not (passed and trial and baseline_trial):
            return None
        return (baseline_trial.time_us or 0.0) - (trial.time_us or 0.0)

    def settle_on(self, config: Config | None) -> None:
        """Store a configuration that `adopt` has passed as the winner. With None, store no winner."""
        if not (self.search and self._launch_store):
            return
        selection = self._selection
        if config is None:
            note = "No configuration gains on all ranks, so each keeps the script's own."
            self._selection = replace(selection, best=selection.baseline, note=note)
            self._launch_store.withdraw_winner()
            self.winner = None
            return
        if not (selection.best and selection.best.config == config):
            best = Choice(config, self.search.best([config])[0].time_us, measured=True)
            note = "It gets the configuration of the other ranks, so that their results agree to the bit."
            self._selection = Selection(selection.baseline, best, note)
        self._selection = replace(self._selection, beats_list=True)
        self.winner = self._launch_store.save_winner(self._selection)

    @property
    def best_config(self) -> Config | None:
        return self._selection.best.config if self._selection.best and self._selection.beats_list else None

    def result(self) -> KernelResult:
        launch, pool, search = self.launch, self._pool, self.search
        space, selection = pool.space if pool else Space({}), self._selection
        limits = pool.vetting.limits if pool else []
        result = KernelResult(
            *(launch.kernel, launch.signature, launch.calls),
            space=_within(space.values, limits),
            limited={**space.limited, **{limit.name: limit.reason for limit in limits}},
            changed=_changes(selection),
            frozen={name: self._tuned_elsewhere(name) or reason for name, reason in space.frozen.items()},
            arguments=launch.script.arguments,
            sizes=launch.sizes,
            family=launch.family,
            baseline=selection.baseline and space.launchable(selection.baseline),
            best=selection.best and space.launchable(selection.best),
            candidates=len(pool.candidates) if pool else 0,
            budget=self.budget,
            compiled=sum(bool(candidate.build) for candidate in pool.candidates) if pool else 0,
            load=_load(pool, selection.best.config) if pool and selection.best else None,
            inside=next((job.name for job in self.outer if job._selection.best), None),
            baseline_failed=self._broken,
            language=backend_of(launch).language,
            notes=tuple(filter(None, self._notes())),
        )
        if not search:
            return result
        decisions, gain_left = list(map(space.launchable, search.decisions())), search.acquisition().gain_left
        dropped = Counter(decision.reason for decision in decisions if decision.action == "dropped")
        self._context.observer.decided(launch, decisions)
        return replace(
            result,
            trials=tuple(map(space.launchable, search.trials)),
            measurements=search.spent,
            ending=search.ending if search.trials else None,
            gain_left_pct=round(-100 * math.expm1(-gain_left), 2) if search.best() else None,
            dropped=dict(dropped.most_common()),
        )

    def _tuned_elsewhere(self, name: str) -> str | None:
        hosts = (
            job
            for job in self.outer
            if job.search and job.search.best() and name in job.search.pool.space.values
        )
        return next((f"it is tuned with the whole of `{job.name}`" for job in hosts), None)

    def _inner_winners(self, space: Space) -> list[Config]:
        chosen = ({**self.launch.constants, **job.winner.config} for job in self.inner if job.winner)
        return list(
            filter(space.contains, ({name: config[name] for name in space.values} for config in chosen))
        )

    def _unless_kernels_gain_more(self, selection: Selection) -> Selection:
        """A function's kernels are served their winners only while it keeps its own values."""
        baseline, best = selection.baseline, selection.best
        winners = (job.winner for job in self.inner if job.winner)
        theirs_us = sum(winner.baseline_us - winner.time_us for winner in winners if winner.baseline_us)
        if baseline and best and 0 < (baseline.time_us or 0) - (best.time_us or 0) < theirs_us:
            return Selection(
                baseline, baseline, "Its kernels' own winners save more, so the baseline is kept."
            )
        return selection

    def _open(self, replay: Replay | None) -> Device:
        context, workload = self._context, self._base.workload
        method, sources, warn = context.request.method, context.capture.sources, context.warnings.append
        return context.device_factory.open(self.launch, workload, method, replay, sources, warn)

    def _notes(self) -> list[str]:
        notes, trials = [self._selection.note], self.search.trials if self.search else []
        tried = [trial.config for trial in trials]
        if trials and self.search and (untimed := len(self.search.untimed_listed())):
            among = f"{len(self._listed) - untimed} of the {len(self._listed)} configurations"
            notes.append(
                f"The baseline is the best of {among} that the script lists; the rest were not timed."
            )
        if not self._selection.beats_list and not self._context.request.replay:
            cure = "A larger --budget or --time-limit continues this run."
            notes.append(
                f"One of those may be faster, so no winner is stored, and the script chooses. {cure}"
            )
        candidates = self._pool.candidates if self._pool else []
        if skipped := [
            other for other in candidates if other.footprint_mismatch and other.config not in tried
        ]:
            example = skipped[0].footprint_mismatch
            notes.append(f"{len(skipped)} candidates were skipped for the memory they touch; one {example}.")
        if refuted := [candidate for candidate in candidates if candidate.is_refuted]:
            example = refuted[0].evidence.detail if refuted[0].evidence else ""
            notes.append(f"{len(refuted)} candidates were skipped as another computation; one {example}.")
        if self._pool and self._selection.best:
            notes.append(_geometry_note(self._pool, self._selection.best.config))
        if self._pool and not self._context.store:
            notes += self._pool.space.unchecked_notes(with_frozen=False)
        if self._pool and self._selection.best and not self._context.request.replay:
            stuck = [name for name in self._pool.space.frozen if not self._tuned_elsewhere(name)]
            notes += frozen_cost_notes(self._pool, self._selection.best.config, stuck)
        if self._pool and self._pool.bitwise and not self._context.request.bitwise:
            notes.append("Torch is told to be deterministic, so only the script's own bits are accepted.")
        if resumed := sum(trial.resumed and trial.status == Status.OK for trial in trials):
            notes.append(f"{resumed} times come from an earlier run.")
        if self._warm_start.sources:
            notes.append(f"The search was seeded with results for {'; '.join(self._warm_start.sources)}.")
        if self._base.workload is None:
            notes.append(f"The kernel could not be analysed, so there is no forecast: {self._base.detail}")
        return [*notes, *(self._pool.model_caveats() if self._pool else ())]


def space_of(launch: Launch, context: RunContext, replay: Replay | None = None) -> Space:
    request, overrides = context.request, typed_overrides(context.request.overrides, launch)
    if replay:
        space = space_of_rows(replay.configs, replay.parameters)
        absent = (name for name in launch.constants if name not in space.values)
        space = replace(space, frozen=dict.fromkeys(absent, "the table has no column for it"))
    else:
        space = infer_space(
            launch, context.capture.compiler, context.gpu, overrides, checked=bool(context.store)
        )
    constants = {name: value for name, value in launch.settable.items() if name not in space.values}
    constraints = (parse_constraint(text, constants) for text in request.constraints)
    applicable = tuple(constraint for constraint in constraints if constraint.names <= space.values.keys())
    return replace(space, constraints=(*space.constraints, *applicable))


def _may_win(search: Search, trial: Trial) -> bool:
    """Return whether a trial passes a finalist's checks, and gives the script's own bits if it must."""
    if search.confirm(trial).status != Status.OK:
        return False
    return not search.pool.bitwise or search.gives_script_bits(trial)


def _within(values: Values, limits: Sequence[Limit]) -> Values:
    """Return a space's values without those that the search found to be wrong."""
    return {
        name: tuple(
            value for value in choices if not any(one.name == name and one.excludes(value) for one in limits)
        )
        for name, choices in values.items()
    }


def _changes(selection: Selection) -> dict[str, tuple[Setting, Setting]]:
    if not (selection.baseline and selection.best):
        return {}
    before = selection.baseline.config
    return {
        name: (before[name], value) for name, value in selection.best.config.items() if before[name] != value
    }


def _geometry_note(pool: CandidatePool, config: Config) -> str:
    workload = pool.add([config])[0].analysis.workload
    return backend_of(pool.launch).geometry_note(workload) if workload else ""


def _load(pool: CandidatePool, config: Config) -> Load | None:
    [candidate] = pool.add([config])
    if not candidate.estimate or candidate.analysis.further:
        return None
    batch = pool.model.batch([pool.case(candidate)], pool.gpu)
    flops, peak_tflops = arithmetic(batch)
    distinct_bytes = float(np.take(batch.demand.first_read_bytes + batch.demand.written_bytes, 0))
    limits_us = candidate.estimate.limits_us
    return Load(limits_us, flops, distinct_bytes, peak_tflops, pool.gpu.dram_bandwidth_gb_s)

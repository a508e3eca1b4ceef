"""One launch's use of the store: earlier results to start from, trials to resume, and what is saved."""

from collections.abc import Sequence
from dataclasses import replace

from collectors.devices.replay import Replay
from collectors.io.digests import file_digest
from collectors.records.config import Config, config_key, without_zero_cap
from collectors.records.launch import Launch
from collectors.records.outcomes import Status
from tuner.backends.registry import backend_of
from tuner.results import Trial
from tuner.search.final_selection import Selection
from tuner.search.llm_proposer import validated
from tuner.search.pool import LLM, CandidatePool
from tuner.search.warm_start import WarmStart, warm_start_from
from tuner.store.database import RuleKey, Store, StoredTime, TrialKey
from tuner.tuning.context import RunContext
from tuner.tuning.ranks import max_ranks
from tuner.winners.rule import Option
from tuner.winners.winner import CHECK_VERSION, KEY_VERSION, Winner


class LaunchStore:
    """A replay repeats exactly, so it neither resumes nor reads what else is in the store."""

    def __init__(self, store: Store, context: RunContext, pool: CandidatePool, replay: Replay | None) -> None:
        self._store, self._context, self._pool, self._replay = store, context, pool, replay
        launch = pool.launch
        self._key = TrialKey(
            *(launch.kernel, launch.call_digest, launch.signature, launch.scalars, context.gpu.name),
            *(context.machine.triton_version, pool.method, f"replay:{replay.digest}" if replay else "gpu"),
        )

    def warm_start(self, own: Sequence[Config]) -> WarmStart:
        pool = self._pool
        time_us = next(
            (candidate.estimate.time_us for candidate in pool.add(own[:1]) if candidate.estimate), 1.0
        )
        earlier = [*self._context.history, *(() if self._replay else self._store.others(self._key))]
        return warm_start_from(earlier, pool.launch, pool.space, pool.gpu.name, time_us)

    def resumable(self, own: Sequence[Config], wrong_results: Sequence[Trial]) -> list[Trial]:
        """The saved trials that this search could have made, with the script's own first."""
        wrong = {config_key(trial.config): trial for trial in wrong_results}
        usable = self._usable([] if self._replay else self._store.load(self._key), own)
        usable = [wrong.get(config_key(trial.config), trial) for trial in usable]
        return sorted(usable, key=lambda trial: trial.config not in own[:1])

    def wrong_results(self, own: Sequence[Config]) -> list[Trial]:
        return self._usable([] if self._replay else self._store.wrong_results(self._key), own)

    def _usable(self, saved: Sequence[Trial], own: Sequence[Config]) -> list[Trial]:
        launch, space = self._pool.launch, self._pool.space
        return [
            trial
            for trial in (replace(trial, config={**space.rare_defaults, **trial.config}) for trial in saved)
            if trial.config in own
            or (set(trial.config) == set(space.values) and space.contains(trial.config))
            or (trial.proposer == LLM and validated(trial.config, own[0], launch, space))
        ]

    def record(self, trial: Trial) -> None:
        self._store.save(self._key, trial)
        if trial.status == Status.WRONG_RESULT and not self._replay:
            self._withdraw(trial.config)
        self._context.observer.trial(trial)
        if self._replay and trial.time_us:
            where = (self._key.gpu, self._key.kernel, self._key.signature)
            self._context.history.append(StoredTime(*where, trial.config, trial.time_us, trial.forecast_us))

    def _withdraw(self, config: Config) -> None:
        """At once, so that it is no longer served however this run ends."""
        launch = self._pool.launch

        def is_it(winner: Winner | Option) -> bool:
            return {**launch.settable, **winner.config} == {**launch.settable, **config}

        self._store.withdraw_winners(self._key, is_it)
        if (rule := self._store.rule(place := rule_key(launch, self._context))) and any(
            map(is_it, rule.options)
        ):
            self._store.save_rule(place, None)

    def save_winner(self, selection: Selection) -> Winner | None:
        launch, machine, best = self._pool.launch, self._context.machine, selection.best
        if not (
            backend_of(launch).keeps_winner(launch)
            and best
            and best.time_us
            and (selection.beats_list or self._replay)
        ):
            return None

        capture = self._context.capture
        winner = Winner(
            *(launch.kernel, launch.call_digest, launch.signature, launch.scalars),
            *(self._key.gpu, machine.gpu_name or "", machine.triton_version, self._pool.method),
            config=servable_config(launch, best.config),
            time_us=best.time_us,
            baseline_us=selection.baseline.time_us if selection.baseline else None,
            constants=launch.constants,
            source=launch.source,
            source_digest=file_digest(launch.source.rpartition(":")[0]),
            baseline_config=servable_config(launch, selection.baseline.config)
            if selection.baseline
            else None,
            tensors=launch.tensors,
            key_version=KEY_VERSION,
            family=launch.family,
            sizes=launch.rule_inputs,
            grid_terms=launch.details.grid_terms,
            scalings=launch.details.scalings,
            marked=launch.details.marked,
            outline=launch.outline,
            check_version=CHECK_VERSION,
            bitwise=selection.bitwise,
            max_ranks=0 if selection.bitwise else max_ranks(launch, capture.launches, capture.compiler),
        )
        self._store.save_winner(winner)
        return winner

    def withdraw_winner(self) -> None:
        self._store.withdraw_winners(self._key, lambda _: True)


def servable_config(launch: Launch, config: Config) -> Config:
    """With the values that were in force when it was checked, which serving does not know."""
    config = {**next(iter(launch.listed), {}), **config}
    return config if launch.options.get("maxnreg") else without_zero_cap(config)


def rule_key(launch: Launch, context: RunContext) -> RuleKey:
    return RuleKey(
        launch.family, context.gpu.name, context.machine.gpu_name or "", context.machine.triton_version
    )

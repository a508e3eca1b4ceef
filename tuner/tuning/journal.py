"""One launch's dealings with the store: what it remembers, resumes, records and crowns."""

from collections.abc import Sequence
from dataclasses import replace

from collectors.devices.replay import Replay
from collectors.launch import Config, without_zero_cap
from collectors.winner import Winner, digest_of
from tuner.results import Trial
from tuner.search.finals import Verdict
from tuner.search.llm_proposer import validated
from tuner.search.memory import Memory, remember
from tuner.search.pool import LLM, Pool
from tuner.store import Context, Store, Timed
from tuner.tuning.setting import Setting


class Journal:
    """A replay repeats exactly, so it neither resumes nor reads what else is in the store."""

    def __init__(self, store: Store, setting: Setting, pool: Pool, replay: Replay | None) -> None:
        self._store, self._setting, self._pool, self._replay = store, setting, pool, replay
        launch = pool.launch
        self._context = Context(
            *(launch.kernel, launch.fingerprint, launch.signature, launch.scalars, setting.gpu.name),
            *(setting.machine.triton_version, pool.method, f"replay:{replay.digest}" if replay else "gpu"),
        )

    def memory(self, own: Sequence[Config]) -> Memory:
        pool = self._pool
        time_us = next((each.estimate.time_us for each in pool.add(own[:1]) if each.estimate), 1.0)
        earlier = [*self._setting.earlier, *(() if self._replay else self._store.others(self._context))]
        return remember(earlier, pool.launch, pool.space, pool.gpu.name, time_us)

    def resumable(self, own: Sequence[Config]) -> list[Trial]:
        """The saved trials that this search could have made, with the script's own first."""
        launch, space = self._pool.launch, self._pool.space
        saved = [] if self._replay else self._store.load(self._context)
        usable = [
            trial
            for trial in (replace(each, config={**space.resting, **each.config}) for each in saved)
            if trial.config in own
            or (set(trial.config) == set(space.values) and space.holds(trial.config))
            or (trial.proposer == LLM and validated(trial.config, own[0], launch, space))
        ]
        return sorted(usable, key=lambda trial: trial.config not in own[:1])

    def record(self, trial: Trial) -> None:
        self._store.save(self._context, trial)
        self._setting.observer.trial(trial)
        if self._replay and trial.time_us:
            where = (self._context.gpu, self._context.kernel, self._context.signature)
            self._setting.earlier.append(Timed(*where, trial.config, trial.time_us, trial.forecast_us))

    def crown(self, verdict: Verdict) -> None:
        launch, machine, best = self._pool.launch, self._setting.machine, verdict.best
        if not (launch.site and best and best.time_us):
            return
        winner = Winner(
            *(launch.kernel, launch.site, launch.signature, launch.scalars),
            *(self._context.gpu, machine.gpu_name or "", machine.triton_version, self._pool.method),
            config=without_zero_cap({**next(iter(launch.listed), {}), **best.config}),
            time_us=best.time_us,
            baseline_us=verdict.baseline.time_us if verdict.baseline else None,
            constants=launch.constants,
            source=launch.source,
            source_digest=digest_of(launch.source),
        )
        self._store.crown(winner)

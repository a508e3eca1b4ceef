"""Tunes one launch: finds its space, searches it, and settles the winner."""

import math
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from collectors.capture import Capture, Machine
from collectors.device import Device, Uncheckable
from collectors.launch import Config, Launch, Status
from collectors.replay import Replay
from collectors.winner import Winner
from hardware_specs import GpuSpec
from perfmodel.explain import arithmetic
from surrogate.llm.client import Client
from surrogate.llm.forecaster import Forecaster
from surrogate.model import Model
from tuner.deploy.patch import digest_of
from tuner.request import Request
from tuner.results import Decision, KernelResult, Load, Trial
from tuner.rig import Rig
from tuner.search.advisor import Advisor
from tuner.search.allotment import saving_us
from tuner.search.constraints import parse_constraint
from tuner.search.finals import Verdict, finals_s, settle
from tuner.search.inference import infer_space
from tuner.search.llm_proposer import validated
from tuner.search.loop import Search
from tuner.search.memory import Memory, remember
from tuner.search.overrides import typed_overrides
from tuner.search.pool import LLM, Pool
from tuner.search.prediction import predict_best
from tuner.search.proposers import Listed, Neighbours, Proposer, Sampler
from tuner.search.space import Space, own_configs, space_of_rows
from tuner.store import Context, Store, Timed


class Observer:
    """Hears how a run is going. Every hook does nothing by default."""

    def begin(self, headline: str) -> None: ...

    def kernel(self, launch: Launch, budget: int) -> None: ...

    def stage(self, description: str) -> None: ...

    def resumed(self, trials: Sequence[Trial]) -> None: ...

    def trial(self, trial: Trial) -> None: ...

    def decided(self, launch: Launch, decisions: Sequence[Decision]) -> None: ...


@dataclass(frozen=True)
class Setting:
    """What all launches of one run share. With no `store`, nothing is measured."""

    request: Request
    gpu: GpuSpec
    model: Model
    capture: Capture
    rig: Rig
    machine: Machine
    store: Store | None
    earlier: list[Timed]
    """Results to start from. A replay adds its own, since it does not read the store."""
    observer: Observer
    warnings: list[str]
    client: Client | None
    forecaster: Forecaster | None


class Job:
    def __init__(self, launch: Launch, setting: Setting) -> None:
        self.name, self._launch, self._setting = launch.kernel, launch, setting
        self._base = setting.capture.compiler.analyse(launch, [{}])[0]
        self.saving_us = saving_us(launch, self._base.workload, setting.gpu, setting.model)
        self.budget = 0
        self.search: Search | None = None
        self._pool: Pool | None = None
        self._own: list[Config] = []
        self._memory, self._verdict = Memory(), Verdict(None, None)
        self._settled_on: list[Trial] | None = None

    @property
    def spent(self) -> int:
        return self.search.spent if self.search else 0

    def tune(self, budget: int, held_back: int, deadline: float) -> None:
        """`held_back` is the part of the budget that the search itself leaves."""
        setting, launch, request = self._setting, self._launch, self._setting.request
        if time.monotonic() > deadline or (setting.store and not budget):
            self._verdict = Verdict(
                None, None, f"Not tuned: the {'time was up' if budget else 'total budget was spent'}."
            )
            return
        self.budget = budget if setting.store else 0
        setting.observer.kernel(launch, self.budget)
        replay = (
            Replay(request.tables[launch.script.arguments], launch, request.method)
            if request.replay
            else None
        )
        device = self._open() if setting.store else None
        space, proposers = self._space(replay)
        self._pool = pool = Pool(
            launch, space, setting.capture.compiler, setting.gpu, setting.model, request.method
        )
        self._own = [each for each in own_configs(launch, space) if not replay or each in replay.configs]
        rows = replay.configs if replay else None
        advisor = Advisor(pool, setting.client, setting.forecaster, rows) if setting.client else None
        if not device:
            self._verdict = predict_best(pool, proposers, self._own, deadline, advisor)
            return
        self.search = search = self._prepare(pool, proposers, device, replay, advisor)
        try:
            reserve_s = min(finals_s(pool, self._own), (deadline - time.monotonic()) / 2)
            search.run(self._own, budget - held_back, deadline - reserve_s)
            self.settle()
        except Uncheckable as refusal:
            self._verdict = Verdict(None, None, f"Not tuned, because {refusal}.")
            device.release()

    def settle(self) -> None:
        """Does nothing unless the leader has changed since the last time."""
        assert self.search
        if self._settled_on != self.search.best()[:1]:
            self._setting.observer.stage("checking and re-timing the finalists")
            self._verdict = settle(self.search, self._own)
            self._settled_on = self.search.best()[:1]
            self._crown(self.search.pool)
        self.search.device.release()

    def result(self) -> KernelResult:
        launch, pool, search = self._launch, self._pool, self.search
        space, verdict = pool.space if pool else Space({}), self._verdict
        result = KernelResult(
            *(launch.kernel, launch.signature, launch.calls),
            space=space.values,
            frozen=space.frozen,
            arguments=launch.script.arguments,
            baseline=verdict.baseline and space.launchable(verdict.baseline),
            best=verdict.best and space.launchable(verdict.best),
            candidates=len(pool.candidates) if pool else 0,
            budget=self.budget,
            compiled=sum(bool(each.build) for each in pool.candidates) if pool else 0,
            load=_load(pool, verdict.best.config) if pool and verdict.best else None,
            notes=tuple(filter(None, self._notes())),
        )
        if not search:
            return result
        decisions, gain_left = list(map(space.launchable, search.decisions())), search.outlook().gain_left
        self._setting.observer.decided(launch, decisions)
        return replace(
            result,
            trials=tuple(map(space.launchable, search.trials)),
            measurements=search.spent,
            ending=search.ending if search.trials else None,
            gain_left_pct=round(-100 * math.expm1(-gain_left), 2) if search.best() else None,
            dropped=dict(
                Counter(each.reason for each in decisions if each.action == "dropped").most_common()
            ),
        )

    def _crown(self, pool: Pool) -> None:
        launch, setting, baseline, best = (
            self._launch,
            self._setting,
            self._verdict.baseline,
            self._verdict.best,
        )
        if not (setting.store and launch.site and best and best.time_us):
            return
        machine, config = setting.machine, {**next(iter(launch.listed), {}), **best.config}
        winner = Winner(
            *(launch.kernel, launch.site, launch.signature, launch.scalars),
            *(setting.gpu.name, machine.gpu_name or "", machine.triton_version, pool.method),
            config={name: value for name, value in config.items() if (name, value) != ("maxnreg", 0)},
            time_us=best.time_us,
            baseline_us=baseline.time_us if baseline else None,
            constants=launch.constants,
            source=launch.source,
            source_digest=digest_of(launch.source),
        )
        setting.store.crown(winner)

    def _open(self) -> Device:
        setting = self._setting
        return setting.rig.open(
            self._launch,
            self._base.workload,
            setting.request.method,
            setting.capture.sources,
            setting.warnings.append,
        )

    def _space(self, replay: Replay | None) -> tuple[Space, list[Proposer]]:
        setting, launch = self._setting, self._launch
        proposers: list[Proposer]
        if replay:
            space = space_of_rows(replay.configs, replay.parameters)
            absent = (name for name in launch.constants if name not in space.values)
            space = replace(space, frozen=dict.fromkeys(absent, "the table has no column for it"))
            proposers = [Listed(replay.configs, "table")]
        elif launch.choices:
            values = {**launch.choices, **typed_overrides(setting.request.overrides, launch)}
            space = Space(values, overridden=frozenset(values))
            proposers = [Sampler(setting.request.seed), Neighbours()]
        else:
            overrides = typed_overrides(setting.request.overrides, launch)
            space = infer_space(launch, setting.capture.compiler, setting.gpu, overrides)
            proposers = [Sampler(setting.request.seed), Neighbours()]
        constants = {name: value for name, value in launch.settable.items() if name not in space.values}
        constraints = (parse_constraint(text, constants) for text in setting.request.constraints)
        return replace(
            space, constraints=tuple(each for each in constraints if each.names <= space.values.keys())
        ), proposers

    def _prepare(
        self,
        pool: Pool,
        proposers: list[Proposer],
        device: Device,
        replay: Replay | None,
        advisor: Advisor | None,
    ) -> Search:
        """A replay repeats exactly, so it neither resumes nor reads what else is in the store."""
        setting, launch, store, own = self._setting, self._launch, self._setting.store, self._own
        assert store
        context = Context(
            *(launch.kernel, launch.fingerprint, launch.signature, launch.scalars, setting.gpu.name),
            *(setting.machine.triton_version, pool.method, f"replay:{replay.digest}" if replay else "gpu"),
        )

        def record(trial: Trial) -> None:
            store.save(context, trial)
            setting.observer.trial(trial)
            if replay and trial.time_us:
                where = (setting.gpu.name, launch.kernel, launch.signature)
                setting.earlier.append(Timed(*where, trial.config, trial.time_us, trial.forecast_us))

        time_us = next((each.estimate.time_us for each in pool.add(own[:1]) if each.estimate), 1.0)
        earlier = [*setting.earlier, *(() if replay else store.others(context))]
        self._memory = remember(earlier, launch, pool.space, setting.gpu.name, time_us)
        recalled = [] if replay else [Listed(self._memory.winners, "memory")]
        search = Search(
            pool, [*recalled, *proposers], device, record, bool(replay), self._memory, advisor=advisor
        )
        if not replay:
            saved = [
                replace(each, config={**pool.space.resting, **each.config}) for each in store.load(context)
            ]
            usable = [
                trial
                for trial in saved
                if trial.config in own
                or (set(trial.config) == set(pool.space.values) and pool.space.holds(trial.config))
                or (trial.proposer == LLM and validated(trial.config, own[0], launch, pool.space))
            ]
            search.resume(sorted(usable, key=lambda trial: trial.config not in own[:1]), self.budget)
            setting.observer.resumed(search.trials)
        return search

    def _notes(self) -> list[str]:
        notes, trials, own = [self._verdict.note], self.search.trials if self.search else [], self._own
        if 0 < (tried := sum(trial.config in own for trial in trials)) < len(own):
            notes.append(
                f"The baseline is the best of {tried} of the {len(own)} configurations that the script lists."
            )
        candidates = self._pool.candidates if self._pool else []
        suspects = [
            each for each in candidates if each.suspicion and all(each.config != t.config for t in trials)
        ]
        if suspects:
            notes.append(
                f"{len(suspects)} candidates were set aside for what they touch; one {suspects[0].suspicion}."
            )
        if resumed := sum(trial.resumed and trial.status == Status.OK for trial in trials):
            notes.append(f"{resumed} times come from an earlier run.")
        if self._memory.sources:
            notes.append(f"The search was seeded with results for {'; '.join(self._memory.sources)}.")
        if self._base.workload is None:
            notes.append(f"The kernel could not be analysed, so there is no forecast: {self._base.detail}")
        return [*notes, *(self._pool.doubts() if self._pool else ())]


def _load(pool: Pool, config: Config) -> Load | None:
    [candidate] = pool.add([config])
    if not candidate.estimate or candidate.analysis.further:
        return None
    batch = pool.model.batch([pool.case(candidate)], pool.gpu)
    flops, peak_tflops = arithmetic(batch)
    distinct_bytes = float(np.take(batch.demand.first_read_bytes + batch.demand.written_bytes, 0))
    return Load(
        candidate.estimate.limits_us, flops, distinct_bytes, peak_tflops, pool.gpu.dram_bandwidth_gb_s
    )

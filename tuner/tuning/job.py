"""Tunes one launch: finds its space, searches it, and settles the winner."""

import math
import time
from collections import Counter
from dataclasses import replace

import numpy as np

from collectors.devices.device import Device, Uncheckable
from collectors.devices.replay import Replay
from collectors.launch import Config, Launch, Status
from perfmodel.explain import arithmetic
from tuner.results import KernelResult, Load, Trial
from tuner.search.advisor import Advisor
from tuner.search.allotment import saving_us
from tuner.search.constraints import parse_constraint
from tuner.search.finals import Verdict, finals_s, settle
from tuner.search.inference import infer_space
from tuner.search.loop import Search
from tuner.search.memory import Memory
from tuner.search.overrides import typed_overrides
from tuner.search.pool import Pool
from tuner.search.prediction import predict_best
from tuner.search.proposers import Listed, Neighbours, Proposer, Sampler
from tuner.search.space import Space, own_configs, space_of_rows
from tuner.tuning.journal import Journal
from tuner.tuning.setting import Setting


class Job:
    def __init__(self, launch: Launch, setting: Setting) -> None:
        self.name, self._launch, self._setting = launch.kernel, launch, setting
        self._base = setting.capture.compiler.analyse(launch, [{}])[0]
        self.saving_us = saving_us(launch, self._base.workload, setting.gpu, setting.model)
        self.budget = 0
        self.search: Search | None = None
        self._pool: Pool | None = None
        self._journal: Journal | None = None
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
        table = request.tables.get(launch.script.arguments)
        replay = Replay(table, launch, request.method) if table else None
        device = self._open(replay) if setting.store else None
        space, proposers = _space_of(launch, setting, replay)
        self._pool = pool = Pool(
            launch, space, setting.capture.compiler, setting.gpu, setting.model, request.method
        )
        self._own = [
            each for each in own_configs(launch, space.values) if not replay or each in replay.configs
        ]
        rows = replay.configs if replay else None
        advisor = Advisor(pool, setting.client, setting.forecaster, rows) if setting.client else None
        if not (device and setting.store):
            self._verdict = predict_best(pool, proposers, self._own, deadline, advisor)
            return
        self._journal = journal = Journal(setting.store, setting, pool, replay)
        self._memory = journal.memory(self._own)
        proposers = proposers if replay else [Listed(self._memory.winners, "memory"), *proposers]
        self.search = search = Search(
            pool, proposers, device, journal.record, bool(replay), self._memory, advisor=advisor
        )
        search.resume(journal.resumable(self._own), budget)
        setting.observer.resumed(search.trials)
        try:
            reserve_s = min(finals_s(pool, self._own), (deadline - time.monotonic()) / 2)
            search.run(self._own, budget - held_back, deadline - reserve_s)
            self.settle()
        except Uncheckable as refusal:
            self._verdict = Verdict(None, None, f"Not tuned, because {refusal}.")
            device.release()

    def settle(self) -> None:
        """Does nothing unless the leader has changed since the last time."""
        assert self.search and self._journal
        if self._settled_on != self.search.best()[:1]:
            self._setting.observer.stage("checking and re-timing the finalists")
            self._verdict = settle(self.search, self._own)
            self._settled_on = self.search.best()[:1]
            self._journal.crown(self._verdict)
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

    def _open(self, replay: Replay | None) -> Device:
        setting, workload = self._setting, self._base.workload
        method, sources = setting.request.method, setting.capture.sources
        return setting.rig.open(self._launch, workload, method, replay, sources, setting.warnings.append)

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


def _space_of(launch: Launch, setting: Setting, replay: Replay | None) -> tuple[Space, list[Proposer]]:
    request, overrides = setting.request, typed_overrides(setting.request.overrides, launch)
    proposers: list[Proposer] = [Sampler(request.seed), Neighbours()]
    if replay:
        space = space_of_rows(replay.configs, replay.parameters)
        absent = (name for name in launch.constants if name not in space.values)
        space = replace(space, frozen=dict.fromkeys(absent, "the table has no column for it"))
        proposers = [Listed(replay.configs, "table")]
    elif launch.choices:
        values = {**launch.choices, **overrides}
        space = Space(values, overridden=frozenset(values))
    else:
        space = infer_space(launch, setting.capture.compiler, setting.gpu, overrides)
    constants = {name: value for name, value in launch.settable.items() if name not in space.values}
    constraints = (parse_constraint(text, constants) for text in request.constraints)
    applicable = tuple(each for each in constraints if each.names <= space.values.keys())
    return replace(space, constraints=applicable), proposers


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

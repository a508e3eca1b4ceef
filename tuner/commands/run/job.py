"""Tunes one launch: finds its space, searches it, and settles the winner."""

import math
import time
from collections import Counter
from dataclasses import replace

import numpy as np

from collectors.devices.device import Device
from collectors.devices.replay import Replay
from collectors.errors import Uncheckable
from collectors.launch import Config, Launch, Status
from perfmodel.explain import arithmetic
from tuner.commands.run.context import RunContext
from tuner.commands.run.launch_store import LaunchStore
from tuner.results import KernelResult, Load, Trial
from tuner.search.budget_split import saving_us
from tuner.search.final_selection import Selection, select_winner, selection_time_s
from tuner.search.llm_guide import LlmGuide
from tuner.search.loop import Search
from tuner.search.pool import Pool
from tuner.search.prediction import predict_best
from tuner.search.proposers import Listed, Neighbours, Proposer, Sampler
from tuner.search.warm_start import WarmStart
from tuner.space.constraints import parse_constraint
from tuner.space.infer import infer_space
from tuner.space.overrides import typed_overrides
from tuner.space.space import Space, own_configs, space_of_rows


class Job:
    def __init__(self, launch: Launch, context: RunContext) -> None:
        self.name, self._launch, self._context = launch.kernel, launch, context
        self._base = context.capture.compiler.analyse(launch, [{}])[0]
        self.saving_us = saving_us(launch, self._base.workload, context.gpu, context.model)
        self.budget = 0
        self.search: Search | None = None
        self._pool: Pool | None = None
        self._launch_store: LaunchStore | None = None
        self._own: list[Config] = []
        self._memory, self._verdict = WarmStart(), Selection(None, None)
        self._settled_on: list[Trial] | None = None

    @property
    def spent(self) -> int:
        return self.search.spent if self.search else 0

    def tune(self, budget: int, held_back: int, deadline: float) -> None:
        """`held_back` is the part of the budget that the search itself leaves."""
        context, launch, request = self._context, self._launch, self._context.request
        if time.monotonic() > deadline or (context.store and not budget):
            self._verdict = Selection(
                None, None, f"Not tuned: the {'time was up' if budget else 'total budget was spent'}."
            )
            return
        self.budget = budget if context.store else 0
        context.observer.kernel(launch, self.budget)
        table = request.tables.get(launch.script.arguments)
        replay = Replay(table, launch, request.method) if table else None
        device = self._open(replay) if context.store else None
        space, proposers = _space_of(launch, context, replay)
        self._pool = pool = Pool(
            launch, space, context.capture.compiler, context.gpu, context.model, request.method
        )
        self._own = [
            config for config in own_configs(launch, space.values) if not replay or config in replay.configs
        ]
        rows = replay.configs if replay else None
        llm_guide = LlmGuide(pool, context.client, context.forecaster, rows) if context.client else None
        if not (device and context.store):
            self._verdict = predict_best(pool, proposers, self._own, deadline, llm_guide)
            return
        self._launch_store = launch_store = LaunchStore(context.store, context, pool, replay)
        self._memory = launch_store.memory(self._own)
        proposers = proposers if replay else [Listed(self._memory.winners, "memory"), *proposers]
        self.search = search = Search(
            pool, proposers, device, launch_store.record, bool(replay), self._memory, llm_guide=llm_guide
        )
        search.resume(launch_store.resumable(self._own), budget)
        context.observer.resumed(search.trials)
        try:
            reserve_s = min(selection_time_s(pool, self._own), (deadline - time.monotonic()) / 2)
            search.run(self._own, budget - held_back, deadline - reserve_s)
            self.select_winner()
        except Uncheckable as refusal:
            self._verdict = Selection(None, None, f"Not tuned, because {refusal}.")
            device.release()

    def select_winner(self) -> None:
        """Does nothing unless the leader has changed since the last time."""
        assert self.search and self._launch_store
        if self._settled_on != self.search.best()[:1]:
            self._context.observer.stage("checking and re-timing the finalists")
            self._verdict = select_winner(self.search, self._own)
            self._settled_on = self.search.best()[:1]
            self._launch_store.save_winner(self._verdict)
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
            compiled=sum(bool(candidate.build) for candidate in pool.candidates) if pool else 0,
            load=_load(pool, verdict.best.config) if pool and verdict.best else None,
            notes=tuple(filter(None, self._notes())),
        )
        if not search:
            return result
        decisions, gain_left = list(map(space.launchable, search.decisions())), search.acquisition().gain_left
        self._context.observer.decided(launch, decisions)
        return replace(
            result,
            trials=tuple(map(space.launchable, search.trials)),
            measurements=search.spent,
            ending=search.ending if search.trials else None,
            gain_left_pct=round(-100 * math.expm1(-gain_left), 2) if search.best() else None,
            dropped=dict(
                Counter(
                    decision.reason for decision in decisions if decision.action == "dropped"
                ).most_common()
            ),
        )

    def _open(self, replay: Replay | None) -> Device:
        context, workload = self._context, self._base.workload
        method, sources = context.request.method, context.capture.sources
        return context.device_factory.open(
            self._launch, workload, method, replay, sources, context.warnings.append
        )

    def _notes(self) -> list[str]:
        notes, trials, own = [self._verdict.note], self.search.trials if self.search else [], self._own
        if 0 < (tried := sum(trial.config in own for trial in trials)) < len(own):
            notes.append(
                f"The baseline is the best of {tried} of the {len(own)} configurations that the script lists."
            )
        candidates = self._pool.candidates if self._pool else []
        suspects = [
            candidate
            for candidate in candidates
            if candidate.footprint_mismatch and all(candidate.config != t.config for t in trials)
        ]
        if suspects:
            example = suspects[0].footprint_mismatch
            notes.append(f"{len(suspects)} candidates were set aside for what they touch; one {example}.")
        if resumed := sum(trial.resumed and trial.status == Status.OK for trial in trials):
            notes.append(f"{resumed} times come from an earlier run.")
        if self._memory.sources:
            notes.append(f"The search was seeded with results for {'; '.join(self._memory.sources)}.")
        if self._base.workload is None:
            notes.append(f"The kernel could not be analysed, so there is no forecast: {self._base.detail}")
        return [*notes, *(self._pool.doubts() if self._pool else ())]


def _space_of(launch: Launch, context: RunContext, replay: Replay | None) -> tuple[Space, list[Proposer]]:
    request, overrides = context.request, typed_overrides(context.request.overrides, launch)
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
        space = infer_space(launch, context.capture.compiler, context.gpu, overrides)
    constants = {name: value for name, value in launch.settable.items() if name not in space.values}
    constraints = (parse_constraint(text, constants) for text in request.constraints)
    applicable = tuple(constraint for constraint in constraints if constraint.names <= space.values.keys())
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

"""Continuous batching, with chunked prefill and a paged KV cache. Decode steps are taken in runs."""

import heapq
import itertools
import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache

import numpy as np

from surrogate.arrays import Floats
from surrogate.operators.engine import PARTS
from tuner.inference.operator_tables import InferenceRequest
from tuner.inference.server.engine import Engine


@dataclass(slots=True, eq=False)
class SimulatedRequest:
    """A request in the server. Times are microseconds from the start."""

    prompt: int
    output: int
    computed: int
    """The tokens in the cache. It must reach `prompt + generated` before the job decodes."""
    arrived: float = 0.0
    first_token: float = math.inf
    finished: float = math.inf
    delay: float = 0.0
    """What the front end adds to its first token."""
    generated: int = 0
    since_step: int = 0
    held_bytes: float = 0.0


@dataclass
class StepTotals:
    """Sums over steps of one kind, each weighted by the requests that waited for it."""

    weight: float = 0.0
    time_us: float = 0.0
    requests: float = 0.0
    entry: Floats = field(default_factory=lambda: np.zeros(len(PARTS) + 1))

    def add(self, weight: float, time_us: float, requests: int, entry: Floats) -> None:
        self.weight += weight
        self.time_us += weight * time_us
        self.requests += weight * requests
        self.entry += weight * entry


@dataclass(frozen=True)
class PrefillPool:
    """Engines that only prefill, in order of arrival, and then send the cache over the network."""

    engine: Engine
    workers: int

    def cost(self, cached_tokens: int, prompt_tokens: int) -> tuple[float, float, float]:
        """How long it occupies a worker that has others to batch it with, how long it takes, and its work."""
        table, chunk = self.engine.table, (cached_tokens, prompt_tokens)
        together = max(1, self.engine.scheduling.max_step_tokens // (chunk[1] - chunk[0])) * table.shard.dp
        together = min(together, 16)
        transfer_us = self.engine.request_bytes(prompt_tokens) / table.gpu.network_gb_s / 1e3
        (alone_us, _), (batch_us, entry) = (
            self.engine.step(0, 0, [chunk] * count) for count in (1, together)
        )
        return batch_us / together, alone_us + transfer_us, float(entry[-1]) * table.shard.gpus / together

    def max_rate(self, cached_tokens: float, prompt_tokens: float) -> float:
        return 1e6 * self.workers / self.cost(int(cached_tokens), math.ceil(prompt_tokens))[0]


class Simulation:
    """With a `concurrency`, each request arrives when another ends. Otherwise each has its `arrival_s`."""

    def __init__(
        self,
        engine: Engine,
        requests: Sequence[InferenceRequest],
        concurrency: int = 0,
        pool: PrefillPool | None = None,
    ) -> None:
        self._engine, self._pool_cost, groups = (
            engine,
            cache(pool.cost) if pool else None,
            engine.table.shard.dp,
        )
        self._max_tokens, self._max_jobs = (
            groups * engine.scheduling.max_step_tokens,
            groups * engine.scheduling.max_requests,
        )
        self._free_bytes, self._growth_bytes = (
            engine.cache_bytes,
            engine.token_bytes[0] * engine.scheduling.pre_empts,
        )
        self.jobs = [
            SimulatedRequest(
                own.prompt_tokens, own.output_tokens, min(own.cached_tokens, own.prompt_tokens - 1)
            )
            for own in requests
        ]
        self.now_us = self.work_uj = 0.0
        self.pre_emptions, self.decoding, self.prefilling = 0, StepTotals(), StepTotals()
        self._unsent, self._order = deque(self.jobs[concurrency:] if concurrency else ()), itertools.count()
        self._workers_free_us = [0.0] * (pool.workers if pool else 0)
        self._coming: list[tuple[float, int, SimulatedRequest]] = []
        self._waiting, self._admitted = deque[SimulatedRequest](), deque[SimulatedRequest]()
        self._running: list[tuple[int, int, SimulatedRequest]] = []
        """A heap, by the step at which each ends."""
        self._step = self._context = 0
        self._decode_us = engine.step(1, requests[0].prompt_tokens)[0]
        for job, request in zip(self.jobs[: concurrency or None], requests, strict=False):
            self._send(job, 0.0 if concurrency else 1e6 * (request.arrival_s or 0.0))
        while self._coming or self._waiting or self._admitted or self._running:
            self._advance()

    def _send(self, job: SimulatedRequest, at_us: float) -> None:
        job.arrived, job.delay = at_us, self._engine.front_end_us(job.prompt, self._decode_us)
        ready_us = at_us + job.delay
        if self._pool_cost:
            start_us, (busy_us, takes_us, work_uj) = (
                max(ready_us, self._workers_free_us[0]),
                self._pool_cost(job.computed, job.prompt),
            )
            heapq.heapreplace(self._workers_free_us, start_us + busy_us)
            self.work_uj += work_uj
            ready_us, job.computed = start_us + takes_us, job.prompt
        heapq.heappush(self._coming, (ready_us, next(self._order), job))

    def _advance(self) -> None:
        if not (self._waiting or self._admitted or self._running):
            self.now_us = max(self.now_us, self._coming[0][0])
        while self._coming and self._coming[0][0] <= self.now_us:
            self._waiting.append(heapq.heappop(self._coming)[2])
        while len(self._running) > 1 and self._free_bytes < self._growth_bytes * len(self._running):
            self._pre_empt()
        if chunks := self._schedule():
            self._prefill(chunks)
        elif self._running:
            self._decode()

    def _schedule(self) -> list[tuple[SimulatedRequest, int]]:
        """Admit what fits, and return the tokens to prefill for each job."""
        engine, chunks = self._engine, list[tuple[SimulatedRequest, int]]()
        room = max(1, self._max_tokens - len(self._running) * engine.scheduling.mixes)
        while room:
            if len(chunks) == len(self._admitted) and not self._admit():
                break
            if len(chunks) < len(self._admitted):
                job = self._admitted[len(chunks)]
                tokens = min(
                    room, engine.scheduling.max_step_tokens, job.prompt + job.generated - job.computed
                )
                chunks.append((job, tokens))
                room -= tokens
        return chunks

    def _admit(self) -> bool:
        engine, inside = self._engine, len(self._running) + len(self._admitted)
        if not self._waiting or inside >= self._max_jobs:
            return False
        job = self._waiting[0]
        needed = engine.request_bytes(
            job.prompt + (job.generated if engine.scheduling.pre_empts else job.output)
        )
        if inside and needed + self._growth_bytes * 16 * (inside + 1) > self._free_bytes:
            return False
        job.held_bytes, self._free_bytes = needed, self._free_bytes - needed
        if self._waiting.popleft().computed < job.prompt + job.generated:
            self._admitted.append(job)
        else:
            self._start_decoding(job)
        return True

    def _pre_empt(self) -> None:
        """The newest gives up its cache, and is computed again."""
        self._running.remove(newest := max(self._running, key=lambda own: own[1]))
        heapq.heapify(self._running)
        self._release(job := newest[2])
        job.computed, self.pre_emptions = 0, self.pre_emptions + 1
        self._waiting.appendleft(job)

    def _prefill(self, chunks: Sequence[tuple[SimulatedRequest, int]]) -> None:
        decodes = len(self._running) * self._engine.scheduling.mixes
        spans = [(job.computed, job.computed + tokens) for job, tokens in chunks]
        time_us, entry = self._engine.step(decodes, self._context / max(1, len(self._running)), spans)
        self.prefilling.add(len(self._running) + 1e-3, time_us, decodes + len(chunks), entry)
        self._take(1, time_us, entry, bool(decodes))
        for job, tokens in chunks:
            job.computed += tokens
            if job.computed == job.prompt + job.generated:
                self._admitted.remove(job)
                self._start_decoding(job)

    def _decode(self) -> None:
        """Until a request ends or arrives, or the cache is full."""
        count, steps = len(self._running), self._running[0][0] - self._step
        if self._growth_bytes and count > 1:
            steps = min(steps, max(1, int(self._free_bytes / self._growth_bytes / count)))
        self._decode_us, entry = self._engine.step(
            count, self._context / count + self._until_arrival(steps) / 2
        )
        steps = self._until_arrival(steps)
        self.decoding.add(steps * count, self._decode_us, count, entry)
        self._take(steps, self._decode_us, entry, True)

    def _until_arrival(self, steps: int) -> int:
        if self._waiting or not self._coming:
            return steps
        return min(steps, max(1, math.ceil((self._coming[0][0] - self.now_us) / self._decode_us)))

    def _take(self, steps: int, time_us: float, entry: Floats, decodes: bool) -> None:
        shard = self._engine.table.shard
        self.now_us += steps * time_us
        self.work_uj += steps * float(entry[-1]) * shard.tp * shard.dp
        self._step += steps * decodes
        self._context += steps * decodes * len(self._running)
        self._free_bytes -= steps * decodes * len(self._running) * self._growth_bytes
        while self._running and self._running[0][0] <= self._step:
            self._finish(heapq.heappop(self._running)[2])

    def _start_decoding(self, job: SimulatedRequest) -> None:
        """Its prefill has given one token."""
        job.first_token, job.since_step = min(job.first_token, self.now_us), self._step
        job.generated += 1
        self._context += job.prompt + job.generated
        if job.generated >= job.output:
            self._finish(job)
        else:
            heapq.heappush(self._running, (self._step + job.output - job.generated, next(self._order), job))

    def _release(self, job: SimulatedRequest) -> None:
        job.generated += (steps := self._step - job.since_step)
        self._context -= job.prompt + job.generated
        self._free_bytes += job.held_bytes + steps * self._growth_bytes

    def _finish(self, job: SimulatedRequest) -> None:
        self._release(job)
        job.finished = self.now_us
        if self._unsent:
            self._send(self._unsent.popleft(), self.now_us)

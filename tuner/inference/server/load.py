"""The requests that a simulation is given, for a concurrency, a rate or a trace."""

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from collectors.errors import InputError
from tuner.inference.operator_tables import InferenceRequest

TURNS, MIN_REQUESTS, MAX_REQUESTS = 10, 100, 6000
"""A closed loop sends this many requests on each connection, within those limits."""
MAX_TRACE = 20_000


@dataclass(frozen=True)
class ServerLoad:
    """With neither a concurrency nor a rate, the rows are a trace."""

    rows: Sequence[InferenceRequest]
    concurrency: int = 0
    rate: float = 0.0

    @cached_property
    def longest_tokens(self) -> int:
        return max(row.prompt_tokens + row.output_tokens for row in self.rows)

    @cached_property
    def means(self) -> tuple[float, float, float, float]:
        """The cached prefix, the prompt, the output, and the context over all decode steps."""
        rows, outputs = self.rows, sum(row.output_tokens for row in self.rows)
        context = (
            sum(row.output_tokens * (row.prompt_tokens + row.output_tokens / 2) for row in rows) / outputs
        )
        cached = sum(min(row.cached_tokens, row.prompt_tokens - 1) for row in rows)
        return (
            cached / len(rows),
            sum(row.prompt_tokens for row in rows) / len(rows),
            outputs / len(rows),
            context,
        )

    @property
    def trace_rate(self) -> float:
        """The mean rate of the rows' own arrivals. 0 if they have none, or all come at once."""
        arrivals_s = [row.arrival_s or 0.0 for row in self.rows]
        return (len(arrivals_s) - 1) / span_s if (span_s := max(arrivals_s) - min(arrivals_s)) else 0.0

    @property
    def is_trace(self) -> bool:
        return not (self.concurrency or self.rate)

    def share(self, engines: int) -> "ServerLoad":
        """Return what each of so many engines gets of a concurrency or a rate."""
        shared = replace(self, concurrency=math.ceil(self.concurrency / engines), rate=self.rate / engines)
        vars(shared).update(longest_tokens=self.longest_tokens, means=self.means)
        return shared

    def dealt(self, engines: int) -> list[list[InferenceRequest]]:
        """Deal a trace to engines in turn, and return the requests of each one that gets any."""
        if len(self.rows) > MAX_TRACE * engines:
            raise InputError(
                f"a trace may have {MAX_TRACE:,} requests for each replica. Cut it, or give --rate."
            )
        start_s = min(row.arrival_s or 0.0 for row in self.rows)
        shifted = [replace(row, arrival_s=(row.arrival_s or 0.0) - start_s) for row in self.rows]
        shifted.sort(key=lambda row: (row.arrival_s, row.prompt_tokens, row.output_tokens, row.cached_tokens))
        return [shifted[engine::engines] for engine in range(min(engines, len(shifted)))]

    def requests(self, in_flight: float = 0.0, limit: int = MAX_REQUESTS) -> list[InferenceRequest]:
        """Drawn from the rows. At a rate, arrivals are Poisson, and a guess of `in_flight` sets how many."""
        in_flight, chance = self.concurrency or in_flight, random.Random(0)
        fewest = MIN_REQUESTS * (1 if self.concurrency else 4)
        count = max(min(max(round(TURNS * in_flight), fewest), limit), 2 * self.concurrency)
        drawn = chance.sample(list(self.rows) * math.ceil(count / len(self.rows)), count)
        if self.concurrency:
            return drawn
        arrivals_s = sorted(chance.uniform(0, count / self.rate) for _ in drawn)
        return [replace(row, arrival_s=at_s) for row, at_s in zip(drawn, arrivals_s, strict=True)]

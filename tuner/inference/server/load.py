"""Turns the user's table of requests into the stream of requests that a simulated server is given.

A load is one of three kinds. With a *concurrency* it is a closed loop: that many requests are always in
flight. With a *rate*, requests arrive at random. Both draw their requests from the table's rows. With
neither, the table is a *trace*, and each row arrives at its stated time. An *engine*, or replica, is one
copy of the model.
"""

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from collectors.errors import InputError
from tuner.inference.operator_tables import InferenceRequest

TURNS = 10
"""A simulation has this many requests for each that is in flight at once, within the limits below."""
MIN_CLOSED_LOOP_REQUESTS = 100
MIN_RATE_REQUESTS = 400
MAX_REQUESTS = 6000
MIN_TURNS = 2
"""A closed loop has at least this many requests on each connection, even if that is over the limit."""
MAX_TRACE = 20_000
"""The most requests of a trace that one engine is given."""


class MeanLengths(NamedTuple):
    """The mean lengths of a load's requests, in tokens."""

    cached: float
    """The start of the prompt that the server skips, because it has those tokens in its cache."""
    prompt: float
    output: float
    context: float
    """The tokens before the one that is being generated, averaged over all output tokens."""


@dataclass(frozen=True)
class ServerLoad:
    """The requests that a server is sent, and the way in which they arrive."""

    rows: Sequence[InferenceRequest]
    concurrency: int = 0
    rate: float = 0.0
    """Requests a second."""

    @cached_property
    def longest_tokens(self) -> int:
        """The most tokens of any request, prompt and output together."""
        return max(row.prompt_tokens + row.output_tokens for row in self.rows)

    @cached_property
    def means(self) -> MeanLengths:
        rows = self.rows
        output_tokens = sum(row.output_tokens for row in rows)
        summed_contexts = sum(row.output_tokens * (row.prompt_tokens + row.output_tokens / 2) for row in rows)
        return MeanLengths(
            cached=sum(row.skipped_tokens for row in rows) / len(rows),
            prompt=sum(row.prompt_tokens for row in rows) / len(rows),
            output=output_tokens / len(rows),
            context=summed_contexts / output_tokens,
        )

    @property
    def trace_rate(self) -> float:
        """The mean rate at which the rows arrive. 0 if they have no arrival times, or all come at once."""
        arrivals_s = [row.arrival_s or 0.0 for row in self.rows]
        span_s = max(arrivals_s) - min(arrivals_s)
        return (len(arrivals_s) - 1) / span_s if span_s else 0.0

    @property
    def is_trace(self) -> bool:
        return not (self.concurrency or self.rate)

    def share(self, engines: int) -> "ServerLoad":
        """Return one engine's share of a concurrency or a rate that `engines` engines serve."""
        shared = replace(self, concurrency=math.ceil(self.concurrency / engines), rate=self.rate / engines)
        # The rows are the same, so the new load is spared working out its cached properties again.
        vars(shared).update(longest_tokens=self.longest_tokens, means=self.means)
        return shared

    def deal_trace(self, engines: int) -> list[list[InferenceRequest]]:
        """Deal a trace's requests to engines in turn, from time zero. Engines that get none are left out."""
        if len(self.rows) > MAX_TRACE * engines:
            raise InputError(
                f"a trace may have {MAX_TRACE:,} requests for each replica. Cut it, or give --rate."
            )
        start_s = min(row.arrival_s or 0.0 for row in self.rows)
        shifted = [replace(row, arrival_s=(row.arrival_s or 0.0) - start_s) for row in self.rows]
        shifted.sort(key=lambda row: (row.arrival_s, row.prompt_tokens, row.output_tokens, row.cached_tokens))
        return [shifted[engine::engines] for engine in range(min(engines, len(shifted)))]

    def requests(self, in_flight: float = 0.0, limit: int = MAX_REQUESTS) -> list[InferenceRequest]:
        """Draw the requests of a simulation from the rows, always with the same seed. Not for a trace.

        At a rate, the arrivals are a Poisson process, and `in_flight` is a guess at how many run at once.
        """
        count = self._request_count(in_flight, limit)
        rng = random.Random(0)
        copies = math.ceil(count / len(self.rows))
        drawn = rng.sample(list(self.rows) * copies, count)
        if self.concurrency:
            return drawn
        duration_s = count / self.rate
        arrivals_s = sorted(rng.uniform(0, duration_s) for _ in drawn)
        return [replace(row, arrival_s=arrival_s) for row, arrival_s in zip(drawn, arrivals_s, strict=True)]

    def _request_count(self, in_flight: float, limit: int) -> int:
        if self.concurrency:
            wanted = max(TURNS * self.concurrency, MIN_CLOSED_LOOP_REQUESTS)
            return max(min(wanted, limit), MIN_TURNS * self.concurrency)
        wanted = max(round(TURNS * in_flight), MIN_RATE_REQUESTS)
        return min(wanted, limit)

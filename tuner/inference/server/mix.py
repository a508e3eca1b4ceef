"""Finds the cheapest mix of GPUs for requests that differ in size, for `tuner compare --rate`.

Short requests may be cheapest on one GPU, and long ones on another. As in Mélange (Griggs et al., 2024), the
requests are sorted into *classes* by their lengths, and an integer program splits each class among the kinds
of *replica* (a copy of the server, on one kind of GPU with one way to split the model), buying whole
replicas. The replicas of one kind are a *pool*. The program works from estimated capacities, so each pool is
then sized again by simulating the requests that it was given.
"""

import itertools
import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hardware_specs import GpuSpec
from surrogate.arrays import Floats
from tuner.inference.operator_tables import InferenceRequest
from tuner.inference.server.engine import Engine
from tuner.inference.server.load import ServerLoad
from tuner.inference.server.plan import DeploymentPlan, LatencyLimits, capacity, fewest_replicas, plan_of

SOLVER_LIMIT_S = 5.0
MIN_SHARE = 1e-3
"""A smaller share of a class is taken for the solver's rounding."""
POOL_ROWS = 400
"""About this many requests stand for the load of a pool."""


@dataclass(frozen=True)
class RequestClass:
    """A class of requests that a pool serves. Each range of lengths is the shortest and the longest."""

    prompt_tokens: tuple[int, int]
    output_tokens: tuple[int, int]
    share: float
    """The share of the class's requests that go to the pool."""


@dataclass(frozen=True)
class Pool:
    """The replicas of one kind in a mix, and the requests that they take."""

    plan: DeploymentPlan
    takes: tuple[RequestClass, ...]


@dataclass(frozen=True)
class Mix:
    """Several pools that together serve a load."""

    pools: tuple[Pool, ...]
    price_per_hour: float
    at_risk: bool
    """Whether any pool would fail at the slow end of its interval."""


class _ClassShare(NamedTuple):
    """The load of a whole class, and the share of it that one pool takes."""

    load: ServerLoad
    share: float


def cheapest_mix(
    engines: Sequence[Engine], prices: Mapping[GpuSpec, float], load: ServerLoad, limits: LatencyLimits
) -> Mix | None:
    """Find the cheapest mix of replicas of the `engines`, given the hourly price of one of each GPU.

    Returns None unless the mix has several pools, and each meets the limits when it is simulated.
    """
    classes = _split_into_classes(load)
    if len(classes) < 2 or len(engines) < 2:
        return None
    capacities = np.zeros((len(engines), len(classes)))
    for row, engine in enumerate(engines):
        capacities[row] = [capacity(engine, class_load, limits) for class_load in classes]
    replica_prices = [prices[engine.table.gpu] * engine.table.shard.gpus for engine in engines]
    shares = solve(capacities, replica_prices, rates=[class_load.rate for class_load in classes])

    pools = []
    for engine, engine_shares in zip(engines, shares.tolist(), strict=True):
        taken = [part for part in map(_ClassShare, classes, engine_shares) if part.share > MIN_SHARE]
        if taken:
            pools.append(_pool_of(engine, taken, limits, prices[engine.table.gpu]))
    if len(pools) < 2 or not all(pool.plan.meets_limits for pool in pools):
        return None
    return Mix(
        pools=tuple(pools),
        price_per_hour=sum(pool.plan.price_per_hour or 0 for pool in pools),
        at_risk=any(pool.plan.at_risk for pool in pools),
    )


def _split_into_classes(load: ServerLoad) -> list[ServerLoad]:
    """Split a load into up to four, at the geometric means of its prompts and of its outputs."""
    middle_prompt = statistics.geometric_mean(row.prompt_tokens for row in load.rows)
    middle_output = statistics.geometric_mean(row.output_tokens for row in load.rows)
    rows_by_class: dict[tuple[bool, bool], list[InferenceRequest]] = defaultdict(list)
    for row in load.rows:
        rows_by_class[row.prompt_tokens > middle_prompt, row.output_tokens > middle_output].append(row)
    return [
        ServerLoad(rows, rate=load.rate * len(rows) / len(load.rows))
        for _, rows in sorted(rows_by_class.items())
    ]


def solve(capacities: Floats, costs: Sequence[float], rates: Sequence[float]) -> Floats:
    """Split each class among the kinds of replica at the least cost, by mixed-integer linear programming.

    `capacities` has a row for each kind and a column for each class: the rate of that class that one such
    replica can serve. `costs` has the price of one replica of each kind, and `rates` the rate of each class.
    Returns the share of each class that each kind takes, shaped like `capacities`. All the shares are 0 if no
    kind can serve some class.
    """
    from scipy.optimize import Bounds, LinearConstraint, milp

    # The variables are a whole number of replicas for each kind, and then the shares, row by row.
    kinds, classes = capacities.shape
    can_serve = capacities > 0
    replicas_per_share = np.divide(rates, capacities, out=np.zeros(capacities.shape), where=can_serve)

    # For each kind: the replicas that its shares need, less those that are bought, are at most 0.
    needed = np.repeat(np.eye(kinds), classes, axis=1) * replicas_per_share.ravel()
    enough_replicas = LinearConstraint(np.hstack([-np.eye(kinds), needed]), ub=0)
    # For each class: its shares add up to 1.
    summed_shares = np.hstack([np.zeros((classes, kinds)), np.tile(np.eye(classes), kinds)])
    all_served = LinearConstraint(summed_shares, lb=1, ub=1)

    result = milp(
        np.concatenate([costs, np.zeros(capacities.size)]),
        integrality=np.concatenate([np.ones(kinds), np.zeros(capacities.size)]),
        bounds=Bounds(lb=0, ub=np.concatenate([np.full(kinds, np.inf), can_serve.ravel()])),
        constraints=[enough_replicas, all_served],
        options={"time_limit": SOLVER_LIMIT_S},
    )
    if result.x is None:
        return np.zeros(capacities.shape)
    return np.reshape(result.x[kinds:], capacities.shape)


def _pool_of(engine: Engine, taken: Sequence[_ClassShare], limits: LatencyLimits, gpu_price: float) -> Pool:
    """Size and price the pool of an engine's replicas that serves the given shares of the classes."""
    load = _blended_load(taken)
    plan = plan_of(fewest_replicas(engine, load, limits), load, limits, gpu_price)
    return Pool(plan=plan, takes=tuple(map(_describe, taken)))


def _blended_load(taken: Sequence[_ClassShare]) -> ServerLoad:
    """Build a pool's load, with evenly spaced rows from each class in proportion to its rate there."""
    pool_rate = sum(load.rate * share for load, share in taken)
    rows: list[InferenceRequest] = []
    for load, share in taken:
        count = max(1, round(POOL_ROWS * load.rate * share / pool_rate))
        stride = max(1, len(load.rows) // count)
        rows.extend(itertools.islice(itertools.cycle(load.rows[::stride]), count))
    return ServerLoad(rows, rate=pool_rate)


def _describe(taken: _ClassShare) -> RequestClass:
    prompts = [row.prompt_tokens for row in taken.load.rows]
    outputs = [row.output_tokens for row in taken.load.rows]
    return RequestClass(
        prompt_tokens=(min(prompts), max(prompts)),
        output_tokens=(min(outputs), max(outputs)),
        share=round(taken.share, 3),
    )

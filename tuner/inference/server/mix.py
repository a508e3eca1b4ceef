"""The cheapest mix of GPUs for requests that differ in size, as an integer program.

As in Mélange (Griggs et al., 2024), replicas are whole, and each class of request is split among them.
"""

import itertools
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from hardware_specs import GpuSpec
from tuner.inference.operator_tables import InferenceRequest
from tuner.inference.server.engine import Engine
from tuner.inference.server.load import ServerLoad
from tuner.inference.server.plan import DeploymentPlan, LatencyLimits, capacity, fewest_replicas, plan_of

SOLVER_S, POOL_ROWS = 5.0, 400


@dataclass(frozen=True)
class RequestClass:
    prompt_tokens: tuple[int, int]
    output_tokens: tuple[int, int]
    """The shortest and the longest."""
    share: float
    """Of the requests in this class, those that go to the pool."""


@dataclass(frozen=True)
class Pool:
    plan: DeploymentPlan
    takes: tuple[RequestClass, ...]


@dataclass(frozen=True)
class Mix:
    pools: tuple[Pool, ...]
    price_per_hour: float
    at_risk: bool


def classes_of(load: ServerLoad) -> list[ServerLoad]:
    """Split at the geometric means of the prompts and of the outputs."""
    middles = [statistics.geometric_mean(_lengths(row)[side] for row in load.rows) for side in (0, 1)]
    groups: dict[tuple[bool, ...], list[InferenceRequest]] = {}
    for row in load.rows:
        groups.setdefault(
            tuple(own > middle for own, middle in zip(_lengths(row), middles, strict=True)), []
        ).append(row)
    return [
        ServerLoad(rows, rate=load.rate * len(rows) / len(load.rows)) for _, rows in sorted(groups.items())
    ]


def _lengths(row: InferenceRequest) -> tuple[int, int]:
    return row.prompt_tokens, row.output_tokens


def cheapest_mix(
    engines: Sequence[Engine], prices: Mapping[GpuSpec, float], load: ServerLoad, limits: LatencyLimits
) -> Mix | None:
    """None unless it has several pools, and each meets the limits when it is simulated."""
    classes = classes_of(load)
    if len(classes) < 2 or len(engines) < 2:
        return None
    capacities = np.array([[capacity(engine, own, limits) for own in classes] for engine in engines])
    costs = [prices[engine.table.gpu] * engine.table.shard.gpus for engine in engines]
    pools = []
    for engine, shares in zip(engines, solve(capacities, costs, [own.rate for own in classes]), strict=True):
        if taken := [(own, float(share)) for own, share in zip(classes, shares, strict=True) if share > 1e-3]:
            own_load = _blend(taken)
            plan = plan_of(
                fewest_replicas(engine, own_load, limits), own_load, limits, prices[engine.table.gpu]
            )
            pools.append(Pool(plan, tuple(_described(*part) for part in taken)))
    if len(pools) < 2 or not all(pool.plan.meets_limits for pool in pools):
        return None
    return Mix(
        tuple(pools),
        sum(pool.plan.price_per_hour or 0 for pool in pools),
        any(pool.plan.at_risk for pool in pools),
    )


def solve(capacities: np.ndarray, costs: Sequence[float], rates: Sequence[float]) -> np.ndarray:
    """The share of each class that each kind of replica takes. All are 0 if some class has no taker.

    The variables are the number of each kind, and then those shares.
    """
    from scipy.optimize import Bounds, LinearConstraint, milp

    kinds, classes = capacities.shape
    replicas_needed = np.divide(rates, capacities, out=np.zeros(capacities.shape), where=capacities > 0)
    loads = np.hstack([-np.eye(kinds), np.repeat(np.eye(kinds), classes, axis=1) * replicas_needed.ravel()])
    totals = np.hstack([np.zeros((classes, kinds)), np.tile(np.eye(classes), kinds)])
    result = milp(
        [*costs, *[0.0] * capacities.size],
        integrality=[1] * kinds + [0] * capacities.size,
        bounds=Bounds(0, [*[np.inf] * kinds, *(capacities > 0).ravel()]),
        constraints=[LinearConstraint(loads, ub=0), LinearConstraint(totals, 1, 1)],
        options={"time_limit": SOLVER_S},
    )
    return np.zeros(capacities.shape) if result.x is None else np.reshape(result.x[kinds:], capacities.shape)


def _blend(taken: Sequence[tuple[ServerLoad, float]]) -> ServerLoad:
    rate, rows = sum(own.rate * share for own, share in taken), list[InferenceRequest]()
    for own, share in taken:
        count = max(1, round(POOL_ROWS * own.rate * share / rate))
        rows += itertools.islice(itertools.cycle(own.rows[:: max(1, len(own.rows) // count)]), count)
    return ServerLoad(rows, rate=rate)


def _described(load: ServerLoad, share: float) -> RequestClass:
    prompts, outputs = zip(*map(_lengths, load.rows), strict=True)
    return RequestClass((min(prompts), max(prompts)), (min(outputs), max(outputs)), round(share, 3))

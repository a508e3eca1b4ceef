"""The expected cost of some configurations at any sizes: the model's, corrected by nearby measurements."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from collectors.records.config import Config, ConfigKey, config_key, options_of
from collectors.records.launch import Launch
from collectors.records.outcomes import Status
from collectors.records.sizes import ALIGNMENT, Sizes
from perfmodel.estimate import Case
from perfmodel.program import CompilerFacts
from perfmodel.workload import Workload
from surrogate.arrays import Floats
from tuner.search.pool import CandidatePool
from tuner.space.space import tiling_of

POINTS_PER_SHAPE, MAX_POINTS_ON_ONE_AXIS, MAX_POINTS = 10, 40, 120
"""How many sizes between the tuned ones are forecast. A cut can be no finer than their spacing."""
CORRELATION_DOUBLINGS = 3.0
NOISE = 0.02
UNMEASURED_LOSS = 0.08
"""How much worse than forecast a configuration is taken to be far from where it was measured.

Those that were measured and kept are the ones whose forecasts erred on the slow side."""
LEADERS = 4
SHORTLISTED = 8

BinaryKey = tuple[ConfigKey, tuple[int, ...]]


@dataclass(frozen=True)
class TunedShape:
    sizes: Sizes
    costs: Mapping[ConfigKey, float]
    """Of the trials that worked."""
    baseline: Config | None

    def leaders(self, loss: float) -> list[ConfigKey]:
        ordered = sorted(self.costs, key=self.costs.__getitem__)[:SHORTLISTED]
        return [key for key in ordered if self.costs[key] <= (1 + loss) * self.costs[ordered[0]]]


def spread_points(seen: Sequence[Sizes], axes: Sequence[str], tuned: int) -> list[dict[str, int]]:
    """Sizes that fill the box around `seen` evenly on a log scale, by the R-sequence of Roberts (2018).

    Where both aligned and ragged sizes were seen, half are aligned.
    """
    most = MAX_POINTS_ON_ONE_AXIS if len(axes) == 1 else MAX_POINTS
    ratio, count = 2.0, min(POINTS_PER_SHAPE * max(2, tuned), most)
    for _ in range(30):
        ratio = (1 + ratio) ** (1 / (len(axes) + 1))
    points: list[dict[str, int]] = [{} for _ in range(count)]
    for power, axis in enumerate(axes, 1):
        values = [shape[axis] for shape in seen]
        low, high, least_step = max(1, min(values)), max(1, *values), math.gcd(ALIGNMENT, *values)
        both = any(value % ALIGNMENT == 0 for value in values)
        for index, point in enumerate(points):
            share = (index + 0.5) / count if power == 1 else (0.5 + index / ratio**power) % 1
            size = low * (high / low) ** share
            step = ALIGNMENT if both and size > 2 * ALIGNMENT and index >> (power - 1) & 1 else least_step
            point[axis] = max(1, round(size / step)) * step
    return list({tuple(point.values()): point for point in points}.values())


def log_forecasts(
    pool: CandidatePool,
    launches: Sequence[Launch],
    configs: Sequence[Config],
    facts: Mapping[BinaryKey, CompilerFacts],
) -> Floats:
    """A row for each launch. NaN where the IR cannot be followed, and infinite where it cannot run."""
    cells = [(launch, config) for launch in launches for config in configs]
    analyses = pool.compiler.analyse_each([(launch, tiling_of(config)) for launch, config in cells])
    cases: dict[int, Case] = {
        index: (
            analysis.workload,
            options_of({**launch.options, **analysis.options, **config}),
            facts.get(binary_key(config, analysis.workload)),
        )
        for index, ((launch, config), analysis) in enumerate(zip(cells, analyses, strict=True))
        if analysis.workload
    }
    logs = np.array([np.nan if analysis.status == Status.OK else np.inf for analysis in analyses])
    method = "graph" if pool.method == "power" else pool.method
    forecasts = pool.model.forecast(list(cases.values()), pool.gpu, method)
    logs[list(cases)] = [math.log(forecast.time_us) for forecast in forecasts]
    return logs.reshape(len(launches), len(configs))


def places_of(points: Floats) -> Floats:
    """Coordinates in doublings. A ragged size is as far from an aligned one as twice the size is."""
    return np.column_stack([np.log2(np.maximum(points, 1)), (points % ALIGNMENT > 0) & (points > ALIGNMENT)])


def binary_key(config: Config, workload: Workload) -> BinaryKey:
    """What one size's binary must share with another's, to stand for it."""
    return config_key(config), tuple(access.vector_elements for access in workload.accesses)


def corrected(
    forecasts: Floats, points: Floats, shapes: Sequence[TunedShape], configs: Sequence[Config]
) -> Floats:
    """Log costs, up to a constant for each row. The first rows of `forecasts` and `points` are for `shapes`.

    A Gaussian process over log sizes spreads each configuration's errors, less those that its rivals share.
    """
    if np.isnan(forecasts).any() or not np.isfinite(forecasts).any(1).all():
        forecasts = np.zeros_like(forecasts)
    measured = np.log(
        [[shape.costs.get(config_key(config), np.nan) for config in configs] for shape in shapes]
    )
    errors = measured - forecasts[: len(shapes)]
    for row, costs in zip(errors, measured, strict=True):
        fastest = [column for column in np.argsort(costs) if np.isfinite(row[column])][:LEADERS]
        row -= np.median(row[fastest]) if fastest else 0.0
    places = places_of(points)
    correlation = np.exp(-cdist(places, places[: len(shapes)]) / CORRELATION_DOUBLINGS)
    expected = forecasts + UNMEASURED_LOSS
    for column, own in enumerate(errors.T):
        rows = np.flatnonzero(np.isfinite(own))
        covariance = correlation[np.ix_(rows, rows)] + NOISE * np.eye(len(rows))
        expected[:, column] += correlation[:, rows] @ np.linalg.solve(covariance, own[rows] - UNMEASURED_LOSS)
    return expected

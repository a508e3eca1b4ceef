"""Estimates the cost of a few configurations at any sizes of a kernel, for a rule's tree to be fitted to.

The estimate is the model's forecast, corrected by the measurements at the tuned shapes nearby. Costs are kept
as tables of logarithms, with a row for each set of sizes and a column for each configuration. An axis is a
size that varies independently. A size is aligned if it is a multiple of `ALIGNMENT`, and otherwise ragged.
A variant is the code that Triton compiles for some of the sizes: ragged ones often get no vector loads.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from collectors.records.config import Config, ConfigKey, config_key, options_of
from collectors.records.launch import Launch
from collectors.records.outcomes import Status
from collectors.records.sizes import ALIGNMENT, Sizes
from perfmodel.analysis.integers import Array
from perfmodel.estimate import Case
from perfmodel.program import CompilerFacts
from perfmodel.workload import Workload
from surrogate.arrays import Floats
from tuner.search.predictor import Predictor
from tuner.space.space import tiling_of

POINTS_PER_SHAPE = 10
"""How many sizes between the tuned ones are forecast. A cut can be no finer than their spacing."""
MAX_POINTS_ON_ONE_AXIS = 40
MAX_POINTS = 120
CORRELATION_DOUBLINGS = 6.0
"""Over this many doublings of a size, the correlation of a forecast's errors falls by a factor of e."""
VARIANT_CORRELATION = 0.15
"""What is left of that correlation between sizes with different variants, which are nearly two kernels."""
OUTER_FACTORS = (2.0, 3.3)
"""A rule serves sizes beyond those that were seen, so it is also fitted this many times further out."""
GROSS_ERROR = 0.15
"""The part of a log error beyond this shows something that the model misses, and holds for all variants."""
FORECAST_ERROR = 0.08
"""The standard error of a configuration's log cost, far from any size at which it was measured."""
UNTUNED_VARIANT_ERROR = 0.12
"""The same, for a variant that no tuned shape has."""
LOCAL_ERROR = 0.02
"""The standard error that is left at the very next size to a tuned one."""
NOISE = 0.1
"""The variance of a measured error, as a share of the variance of errors."""
UNMEASURED_LOSS = 0.04
"""How much worse than forecast a configuration is taken to be far from where it was measured.

Those that were measured and kept are the ones whose forecasts erred on the slow side."""
LEADERS = 8
"""The error that a shape's configurations share is that of this many of its fastest."""
SHORTLISTED = 8
"""The most configurations that one shape puts forward."""
_RATIO_ITERATIONS = 30

BinaryKey = tuple[ConfigKey, tuple[int, ...]]
"""A configuration, and the vector width of each of its memory accesses."""


@dataclass(frozen=True)
class TunedShape:
    """A set of sizes at which a kernel was searched, with the results."""

    sizes: Sizes
    costs: Mapping[ConfigKey, float]
    """The time or energy of each configuration that worked."""
    baseline: Config | None
    """The configuration that the script would run here."""

    def leaders(self, loss: float) -> list[ConfigKey]:
        """Return the best few configurations that cost at most `1 + loss` times the best, best first."""
        best_first = sorted(self.costs, key=lambda key: self.costs[key])[:SHORTLISTED]
        return [key for key in best_first if self.costs[key] <= (1 + loss) * self.costs[best_first[0]]]


class Forecasts(NamedTuple):
    """The model's view of some configurations (the columns) at some sizes (the rows)."""

    log_times: Floats
    """NaN where the IR cannot be followed, and infinite where the configuration cannot run."""
    variants: Floats
    """A number for each row, which is the same for rows in whose code the same accesses are vectors."""

    @property
    def usable_rows(self) -> Array:
        """Whether each row was followed in all configurations, and has one that can run."""
        return np.asarray(~np.isnan(self.log_times).any(axis=1) & np.isfinite(self.log_times).any(axis=1))

    @property
    def variants_differ(self) -> Array:
        """Whether each pair of rows has different variants."""
        return np.asarray(self.variants[:, None] != self.variants)


class ExpectedCosts(NamedTuple):
    """Forecasts that measurements have corrected."""

    log_costs: Floats
    """These hold up to a constant for each row."""
    errors: Floats
    """The standard error of each."""


def spread_points(seen: Sequence[Sizes], axes: Sequence[str], tuned_shapes: int) -> list[dict[str, int]]:
    """Return sizes that fill the box around `seen` evenly on a log scale.

    The first axis is stepped evenly, and the others follow the R-sequence of Roberts (2018). Half of the
    values of an axis are aligned, unless no seen size is.
    """
    most = MAX_POINTS_ON_ONE_AXIS if len(axes) == 1 else MAX_POINTS
    count = min(POINTS_PER_SHAPE * max(2, tuned_shapes), most)
    ratio = _generalised_golden_ratio(len(axes))
    points: list[dict[str, int]] = [{} for _ in range(count)]
    for axis_index, axis in enumerate(axes):
        values = [sizes[axis] for sizes in seen]
        low = max(1, min(values))
        high = max(1, *values)
        has_aligned = any(value % ALIGNMENT == 0 for value in values)
        for index, point in enumerate(points):
            if axis_index == 0:
                share = (index + 0.5) / count
            else:
                share = (0.5 + index / ratio ** (axis_index + 1)) % 1
            size = low * (high / low) ** share
            # Each axis reads another bit of the index, so that all mixes of aligned and ragged axes occur.
            wants_aligned = (index >> axis_index) & 1
            step = ALIGNMENT if has_aligned and wants_aligned and size > 2 * ALIGNMENT else 1
            point[axis] = max(1, round(size / step)) * step
    return list({tuple(point.values()): point for point in points}.values())


def outer_points(seen: Sequence[Sizes], axes: Sequence[str]) -> list[dict[str, int]]:
    """Return sizes beyond both ends of each axis, with the other sizes as they were seen at that end."""
    points = []
    for axis in axes:
        ordered = sorted(seen, key=lambda sizes: sizes[axis])
        for factor in OUTER_FACTORS:
            points.append({**ordered[0], axis: int(ordered[0][axis] / factor)})
            points.append({**ordered[-1], axis: int(ordered[-1][axis] * factor)})
    return [point for point in points if min(point.values()) > 0]


def _generalised_golden_ratio(dimensions: int) -> float:
    """Solve x^(dimensions + 1) = x + 1, by fixed-point iteration."""
    ratio = 2.0
    for _ in range(_RATIO_ITERATIONS):
        ratio = (1 + ratio) ** (1 / (dimensions + 1))
    return ratio


def log_forecasts(
    predictor: Predictor,
    launches: Sequence[Launch],
    configs: Sequence[Config],
    facts: Mapping[BinaryKey, CompilerFacts],
) -> Forecasts:
    """Forecast the log time of each configuration (a column) at each launch (a row), without compiling.

    `facts` describe binaries that were compiled at other sizes, and stand in where they match.
    """
    cells = [(launch, config) for launch in launches for config in configs]
    analyses = predictor.compiler.analyse_each([(launch, tiling_of(config)) for launch, config in cells])
    logs = np.array([np.nan if analysis.status == Status.OK else np.inf for analysis in analyses])
    cases: dict[int, Case] = {}
    widest: list[tuple[int, ...]] = [()] * len(launches)
    for index, analysis in enumerate(analyses):
        launch, config = cells[index]
        if workload := analysis.workload:
            options = options_of({**launch.options, **analysis.options, **config})
            cases[index] = (workload, options, facts.get(binary_key(config, workload)))
            row = index // len(configs)
            widest[row] = max(widest[row], _vector_widths(workload))
    forecasts = predictor.forecast_cases(list(cases.values()))
    logs[list(cases)] = [math.log(forecast.time_us) for forecast in forecasts]
    vectorised = [[width > 1 for width in widths] for widths in widest]
    variants = np.array([vectorised.index(accesses) for accesses in vectorised], dtype=float)
    return Forecasts(logs.reshape(len(launches), len(configs)), variants)


def binary_key(config: Config, workload: Workload) -> BinaryKey:
    """Return what the binary for one size must share with that for another, to stand in for it."""
    return config_key(config), _vector_widths(workload)


def _vector_widths(workload: Workload) -> tuple[int, ...]:
    return tuple(access.vector_elements for access in workload.accesses)


def size_coordinates(points: Floats) -> Floats:
    """Convert rows of sizes to doublings. Being ragged and not aligned counts as one more doubling."""
    doublings = np.log2(np.maximum(points, 1))
    is_ragged = (points % ALIGNMENT > 0) & (points > ALIGNMENT)
    return np.column_stack([doublings, is_ragged])


def corrected(
    forecasts: Forecasts, points: Floats, shapes: Sequence[TunedShape], configs: Sequence[Config]
) -> ExpectedCosts:
    """Correct a table of forecasts by the measurements.

    The first rows of `forecasts` and of `points` are those of the tuned `shapes`. For each configuration, a
    Gaussian process with an exponential kernel over log sizes spreads its errors at those shapes to all rows.
    """
    log_times = forecasts.log_times
    if not forecasts.usable_rows.all():
        log_times = np.zeros_like(log_times)  # The model is of no use, so the measurements decide alone.
    errors = _relative_errors(log_times, shapes, configs)
    coordinates = size_coordinates(points)
    by_size = np.exp(-cdist(coordinates, coordinates) / CORRELATION_DOUBLINGS)
    by_size_and_variant = np.where(forecasts.variants_differ, VARIANT_CORRELATION * by_size, by_size)
    expected = log_times + UNMEASURED_LOSS
    unexplained_shares = np.ones_like(expected)
    for column, config_errors in enumerate(errors.T):
        rows = np.flatnonzero(np.isfinite(config_errors))
        usual_errors = config_errors[rows].clip(-GROSS_ERROR, GROSS_ERROR)
        gross_errors = config_errors[rows] - usual_errors
        weights = _weights(by_size_and_variant, rows)
        expected[:, column] += (usual_errors - UNMEASURED_LOSS) @ weights
        expected[:, column] += gross_errors @ _weights(by_size, rows)
        unexplained_shares[:, column] -= (weights * by_size_and_variant[rows]).sum(axis=0)
    is_tuned_variant = np.isin(forecasts.variants, forecasts.variants[: len(shapes)])
    far_errors = np.where(is_tuned_variant, FORECAST_ERROR, UNTUNED_VARIANT_ERROR)
    standard_errors = far_errors[:, None] * np.sqrt(unexplained_shares)
    standard_errors[len(shapes) :] = np.hypot(standard_errors[len(shapes) :], LOCAL_ERROR)
    return ExpectedCosts(expected, standard_errors)


def _weights(correlation: Floats, measured_rows: Array) -> Floats:
    """Return the weight that a Gaussian process gives to each measured row, at each row of the table."""
    covariance = correlation[np.ix_(measured_rows, measured_rows)] + NOISE * np.eye(len(measured_rows))
    return np.asarray(np.linalg.solve(covariance, correlation[measured_rows]))


def _relative_errors(forecasts: Floats, shapes: Sequence[TunedShape], configs: Sequence[Config]) -> Floats:
    """Return log(measured / forecast) at each tuned shape, less the error that its fastest share.

    An error that all configurations share does not change which is best. An unmeasured entry is NaN.
    """
    keys = [config_key(config) for config in configs]
    rows = []
    for shape, shape_forecasts in zip(shapes, forecasts, strict=False):
        measured = np.log([shape.costs.get(key, np.nan) for key in keys])
        errors = measured - shape_forecasts
        fastest = [column for column in np.argsort(measured) if np.isfinite(errors[column])][:LEADERS]
        if fastest:
            errors -= np.median(errors[fastest])
        rows.append(errors)
    return np.array(rows)

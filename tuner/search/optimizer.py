"""Bayesian optimisation over a finite set of points, by ask and tell. Every search runs on this class.

A point is one configuration, under any hashable name. Each has a forecast of its cost, and a Gaussian process
learns from the measurements how far the forecasts are off. A point's gain is its expected improvement on the
best log cost so far (Jones, Schonlau and Welch, 1998). A point that was asked for and not yet told counts as
measured at its posterior mean, so that a batch spreads out: the kriging believer (Ginsbourger, Le Riche and
Carraro, 2010).

`policy.py` drives an optimizer for the launches of `tuner run`, and `ask_tell.py` for `tuner.Tuning` and the
Optuna sampler. Each of them supplies the forecasts, and may choose by more than the gain.
"""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Generic, TypeVar

import numpy as np

from surrogate.arrays import Floats
from surrogate.model.gaussian_process import GaussianProcess, PastSearch, Points, Prior
from tuner.search.budget import Budget

Point = TypeVar("Point", bound=Hashable)

SecondOpinion = Callable[[Point, float, float], tuple[float, float, float]]
"""Takes a point with the mean and deviation of its log cost. Gives both anew, and a chance that it works."""
CostScale = Callable[[Mapping[Point, float | None]], dict[Point, float]]
"""Takes all the told values, with None for a failure. Gives the positive costs to learn and to minimise."""


@dataclass(frozen=True)
class PointForecasts(Generic[Point]):
    """The beliefs about some points before any measurement. Each array has a row for each point."""

    points: Sequence[Point]
    """The points to consider. All that were told or asked for must be among them."""
    log_costs: Floats
    deviations: Floats
    """The standard deviations of `log_costs`."""
    uncompiled: Floats
    """1 where a forecast was made without compiling, and so is rougher. Otherwise 0."""
    features: Floats
    """Columns that describe the points. The forecasts of points with like features err alike."""
    success_chances: Floats
    """The probability that measuring the point gives a result at all."""


class Posterior(Generic[Point]):
    """An optimizer's expectations of the untried points. Each array is in the order of `untried`."""

    def __init__(
        self,
        process: GaussianProcess | None,
        forecasts: PointForecasts[Point],
        untried_rows: Sequence[int],
        success_chances: Floats,
    ) -> None:
        """`process` is None if there are no points. `success_chances` has a row for every point."""
        self._process = process
        self._untried_rows = list(untried_rows)
        self._all_success_chances = success_chances
        self.untried = [forecasts.points[row] for row in untried_rows]
        """The points that were neither told nor asked for."""
        self.success_chances: Floats = success_chances[self._untried_rows]
        self.has_result = process is not None and process.best < math.inf
        """Whether any point has worked. Until then, gains only order the points, and chances mean nothing."""

    @cached_property
    def gains(self) -> Floats:
        """The expected improvement of each untried point in log cost, allowing for its chance of failing."""
        if not self._process:
            return np.zeros(0)
        return self.success_chances * self._process.gains[self._untried_rows]

    def chances(self, loss: float = 0.0) -> Floats:
        """Return each untried point's probability, if it works, of a log cost below the best plus `loss`."""
        if not self._process:
            return np.zeros(0)
        return self._process.chances(loss)[self._untried_rows]

    @cached_property
    def gain_left(self) -> float:
        """The improvement in log cost that measuring all the untried points is expected to bring."""
        if not self._process:
            return 0.0
        return self._process.gain_left(self._untried_rows, self._all_success_chances)


def largest_gain(posterior: Posterior[Point]) -> Point | None:
    """Choose the untried point with the largest expected improvement."""
    return posterior.untried[int(np.argmax(posterior.gains))]


def working_costs(values: Mapping[Point, float | None]) -> dict[Point, float]:
    """Take the told values as the costs, and learn nothing from failures."""
    return {point: value for point, value in values.items() if value}


class Optimizer(Generic[Point]):
    """The state of one search: its points, their told values, the points in flight, and its budget.

    The contract:
    - A point must be placed before it is used. Any placed point may be told, whether asked for or not.
    - `ask` never returns a point that was told, or that was asked for and not withdrawn. It returns None
      once the points in flight would use up the budget.
    - Telling a point again replaces its value, and costs no more of the budget.
    - The same calls give the same answers. Nothing depends on the clock.
    """

    def __init__(
        self,
        prior: Prior,
        budget: Budget,
        past_searches: Sequence[PastSearch] = (),
        cost_scale: CostScale[Point] = working_costs,
    ) -> None:
        """`past_searches` hold the forecast errors of earlier searches, which partly recur in this one."""
        self.budget = budget
        self._prior = prior
        self._past_searches = past_searches
        self._cost_scale = cost_scale
        self._rows: dict[Point, int] = {}
        self._places: Floats = np.zeros((0, 0))
        """A row for each point: its coordinates, and then its error in each past search."""
        self._values: dict[Point, float | None] = {}
        self._in_flight: list[Point] = []

    @property
    def values(self) -> Mapping[Point, float | None]:
        """The value of each told point, in the order first told. None stands for a failure."""
        return self._values

    def is_placed(self, point: Point) -> bool:
        return point in self._rows

    def is_untried(self, point: Point) -> bool:
        return point not in self._values and point not in self._in_flight

    def place(self, points: Sequence[Point], coordinates: Floats) -> None:
        """Add new points. `coordinates` has a row for each, and points that lie close together err alike."""
        past_errors = [search.errors(coordinates) for search in self._past_searches]
        places = np.column_stack([coordinates, *past_errors])
        self._places = np.concatenate([self._places, places]) if self._rows else places
        for point in points:
            self._rows[point] = len(self._rows)

    def coordinates_of(self, points: Sequence[Point]) -> Floats:
        """Return the coordinates that some points were placed at."""
        coordinate_count = self._places.shape[1] - len(self._past_searches)
        return self._places[[self._rows[point] for point in points], :coordinate_count]

    def ask(
        self, posterior: Posterior[Point], choose: Callable[[Posterior[Point]], Point | None] = largest_gain
    ) -> Point | None:
        """Return the next point to measure, which is then in flight, or None if there is none.

        `posterior` must be more recent than the last `ask` and `tell`. `choose` picks one of its untried
        points, or None if none will do.
        """
        if self.budget.left <= len(self._in_flight) or not posterior.untried:
            return None
        point = choose(posterior)
        if point is not None:
            self._in_flight.append(point)
        return point

    def tell(self, point: Point, value: float | None, is_free: bool = False) -> None:
        """Record a point's value, or None for a failure. A free result does not count against the budget."""
        self.withdraw(point)
        self._values[point] = value
        if is_free:
            self.budget.refund(point)
        else:
            self.budget.charge(point)

    def withdraw(self, point: Point) -> None:
        """Record that a point which was asked for is no longer in flight."""
        if point in self._in_flight:
            self._in_flight.remove(point)

    def posterior(
        self, forecasts: PointForecasts[Point], second_opinion: SecondOpinion[Point] | None = None
    ) -> Posterior[Point]:
        """Correct the forecasts by the told values. Once a point has worked, mix in a second opinion."""
        success_chances = forecasts.success_chances.copy()
        if not forecasts.points:
            return Posterior(None, forecasts, [], success_chances)
        row_of = {point: row for row, point in enumerate(forecasts.points)}
        costs = {row_of[point]: cost for point, cost in self._cost_scale(self._values).items()}
        inputs = self.process_inputs(forecasts)
        process = GaussianProcess(inputs, costs, self._prior)
        if costs and self._in_flight:
            believed = {row_of[point]: math.exp(process.mean[row_of[point]]) for point in self._in_flight}
            process = GaussianProcess(inputs, costs | believed, self._prior)

        taken = {*self._values, *self._in_flight}
        untried_rows = [row for point, row in row_of.items() if point not in taken]
        if second_opinion and costs:
            for row in untried_rows:
                point = forecasts.points[row]
                mean, deviation, chance = second_opinion(point, process.mean[row], process.deviation[row])
                process.mean[row] = mean
                process.deviation[row] = deviation
                success_chances[row] *= chance
        return Posterior(process, forecasts, untried_rows, success_chances)

    def process_inputs(self, forecasts: PointForecasts[Point]) -> Points:
        """Join some forecasts with the places of their points, as the Gaussian process takes them."""
        coordinates = self.coordinates_of(forecasts.points)
        places = self._places[[self._rows[point] for point in forecasts.points]]
        return Points(
            coordinates=coordinates,
            log_forecasts=forecasts.log_costs,
            deviations=forecasts.deviations,
            uncompiled=forecasts.uncompiled,
            features=forecasts.features,
            past_errors=places[:, coordinates.shape[1] :],
        )

"""Regression trees over named features, which all the learned corrections are made of.

XGBoost fits the trees, and is called nowhere else. Predicting needs only numpy (see `booster.py`). Every fit
is seeded and runs on one thread, so the same input gives the same trees on every machine.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from types import ModuleType

import numpy as np
from numpy.typing import ArrayLike

from collectors.errors import InputError
from surrogate.arrays import Floats, Ints, Mask
from surrogate.model.booster import Booster

MAX_PENALISED_ERROR = 1.5
"""The overshoot penalty stops growing at an error of this size."""
_COMMON_PARAMETERS = {"subsample": 0.7, "max_bin": 64, "seed": 0, "nthread": 1}
_DAMAGE_ERRORS = (LookupError, OverflowError, RecursionError, TypeError, ValueError)

_Objective = Callable[[Floats, object], tuple[Floats, Floats]]
"""Takes XGBoost's current forecasts and its data, and gives each row's gradient and curvature of the loss."""


@dataclass(frozen=True)
class Columns:
    """A table of features, with a row for each example and a named column for each feature."""

    names: tuple[str, ...]
    values: Floats

    @staticmethod
    def of(columns: Mapping[str, ArrayLike]) -> "Columns":
        """Build a table from named columns. A single number is repeated in every row."""
        values = np.column_stack(np.broadcast_arrays(*columns.values()))
        return Columns(tuple(columns), values.astype(float))

    @staticmethod
    def of_rows(rows: Sequence[Mapping[str, float]]) -> "Columns":
        """Build a table from rows that all have the same names in the same order."""
        return Columns(tuple(rows[0]), np.array([list(row.values()) for row in rows], dtype=float))

    @staticmethod
    def stacked(parts: Sequence["Columns"]) -> "Columns":
        """Join the rows of tables that have the same columns."""
        return Columns(parts[0].names, np.concatenate([columns.values for columns in parts]))

    def take(self, rows: Mask | Ints | slice) -> "Columns":
        """Return a table of some of the rows."""
        return Columns(self.names, self.values[rows])

    def select(self, names: Sequence[str]) -> Floats:
        """Return the named columns. Stored models select by name, so adding a feature does not break them."""
        return self.values[:, [self.names.index(name) for name in names]]

    def only(self, names: Sequence[str]) -> "Columns":
        """Return a table of the named columns."""
        return Columns(tuple(names), self.select(names))


@dataclass(frozen=True)
class TreeSettings:
    """The hyperparameters of gradient boosting."""

    rounds: int
    depth: int
    rate: float
    """The learning rate."""
    outlier_distance: float = 0.1
    """Errors beyond this count linearly, so that the forecast is close to a median."""
    smallest_leaf: float = 5.0
    """The least total weight in a leaf, where the average row weighs 1 or less."""
    column_share: float = 0.4
    """The share of the features that each split may choose from."""
    overshoot_penalty: float = 0.0
    """Weights overestimates more. At 1, a fit to logarithms minimises the percentage error."""


@dataclass(frozen=True)
class Trees:
    """A fitted sum of trees, with the names of the features that it reads."""

    features: tuple[str, ...]
    booster: bytes = field(repr=False)
    """The trees in XGBoost's binary JSON (UBJSON), which its later versions can read."""

    @staticmethod
    def fit(columns: Columns, targets: Floats, weights: Floats, settings: TreeSettings) -> "Trees":
        """Fit by gradient boosting on a pseudo-Huber loss, as iteratively reweighted least squares."""
        weights = weights / weights.mean()

        def pseudo_huber(forecasts: Floats, _: object) -> tuple[Floats, Floats]:
            errors = forecasts - targets
            robust_weights = weights / np.sqrt(1 + (errors / settings.outlier_distance) ** 2)
            penalised_errors = np.clip(errors, -MAX_PENALISED_ERROR, MAX_PENALISED_ERROR)
            robust_weights *= np.exp(settings.overshoot_penalty * penalised_errors)
            return errors * robust_weights, robust_weights

        parameters = {
            "max_depth": settings.depth,
            "learning_rate": settings.rate,
            "min_child_weight": settings.smallest_leaf,
            "colsample_bynode": settings.column_share,
        }
        return _train(columns, targets, parameters, rounds=settings.rounds, objective=pseudo_huber)

    @staticmethod
    def fit_forest(columns: Columns, targets: Floats) -> "Trees":
        """Fit a random forest, which is a baseline in evaluations."""
        parameters = {"num_parallel_tree": 40, "max_depth": 14, "learning_rate": 1, "colsample_bynode": 0.5}
        return _train(columns, targets, parameters, rounds=1)

    @staticmethod
    def fit_quantile(columns: Columns, targets: Floats, share: float) -> "Trees":
        """Fit the value that the given `share` of the targets lie below."""
        parameters: dict[str, float | str] = {
            "objective": "reg:quantileerror",
            "quantile_alpha": share,
            "min_child_weight": 200,
            "max_depth": 4,
        }
        return _train(columns, targets, parameters, rounds=30)

    def predict(self, columns: Columns) -> Floats:
        """Predict each row. Raises InputError if the trees came from a damaged file."""
        return self._parsed.predict(columns.select(self.features))

    @cached_property
    def _parsed(self) -> Booster:
        try:
            booster = Booster.read(self.booster)
            if booster.features.max() >= len(self.features):
                raise ValueError("a tree tests a feature that has no name")
        except _DAMAGE_ERRORS:
            raise InputError("the model's trees are damaged. `tuner train` makes a new model.") from None
        return booster


def import_xgboost() -> ModuleType:
    """Import XGBoost, or raise InputError. Call this before any long work that ends in a fit."""
    try:
        import xgboost
    except ModuleNotFoundError:
        raise InputError("fitting a model needs XGBoost. Run: pip install 'tuner[train]'") from None
    return xgboost


def _train(
    columns: Columns,
    targets: Floats,
    parameters: Mapping[str, float | str],
    rounds: int,
    objective: _Objective | None = None,
) -> Trees:
    xgboost = import_xgboost()
    data = xgboost.DMatrix(columns.values, targets, nthread=1)
    all_parameters = {**_COMMON_PARAMETERS, "base_score": float(np.median(targets)), **parameters}
    booster = xgboost.train(all_parameters, data, num_boost_round=rounds, obj=objective)
    return Trees(features=columns.names, booster=bytes(booster.save_raw("ubj")))

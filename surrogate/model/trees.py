"""Gradient-boosted trees over named features. XGBoost fits them, and only here."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from collectors.errors import InputError
from surrogate.arrays import Floats
from surrogate.model.booster import Booster


@dataclass(frozen=True)
class Columns:
    """A table of features, with a row for each example."""

    names: tuple[str, ...]
    values: Floats

    @staticmethod
    def of(columns: Mapping[str, Any]) -> "Columns":
        return Columns(tuple(columns), np.column_stack(np.broadcast_arrays(*columns.values())).astype(float))

    @staticmethod
    def of_rows(rows: Sequence[Mapping[str, float]]) -> "Columns":
        return Columns(tuple(rows[0]), np.array([list(row.values()) for row in rows], dtype=float))

    @staticmethod
    def stacked(parts: Sequence["Columns"]) -> "Columns":
        return Columns(parts[0].names, np.concatenate([columns.values for columns in parts]))

    def take(self, rows: Any) -> "Columns":
        return Columns(self.names, self.values[rows])

    def select(self, names: Sequence[str]) -> Floats:
        """The named columns. Stored models select by name, so adding a feature does not break them."""
        return self.values[:, [self.names.index(name) for name in names]]


@dataclass(frozen=True)
class TreeSettings:
    rounds: int
    depth: int
    rate: float
    outlier_distance: float = 0.1
    """Errors beyond this count linearly, so that the forecast is close to a median."""
    smallest_leaf: float = 5.0
    column_share: float = 0.4
    overshoot_penalty: float = 0.0
    """Weights overestimates more. At 1, a fit to logarithms minimises the percentage error."""


@dataclass(frozen=True)
class Trees:
    features: tuple[str, ...]
    booster: bytes = field(repr=False)
    """The trees in XGBoost's binary JSON (UBJSON), which its later versions can read."""

    @staticmethod
    def fit(columns: Columns, targets: Floats, weights: Floats, settings: TreeSettings) -> "Trees":
        """Fit with a pseudo-Huber loss, by iterative reweighting. The same input gives the same trees."""
        weights = weights / weights.mean()

        def huber(forecasts: Floats, _: Any) -> tuple[Floats, Floats]:
            errors = forecasts - targets
            robust_weights = weights / np.sqrt(1 + (errors / settings.outlier_distance) ** 2)
            robust_weights *= np.exp(settings.overshoot_penalty * np.clip(errors, -1.5, 1.5))
            return errors * robust_weights, robust_weights

        parameters = {
            "max_depth": settings.depth,
            "learning_rate": settings.rate,
            "min_child_weight": settings.smallest_leaf,
            "colsample_bynode": settings.column_share,
        }
        return _train(columns, targets, parameters, num_boost_round=settings.rounds, obj=huber)

    @staticmethod
    def fit_forest(columns: Columns, targets: Floats) -> "Trees":
        parameters = {"num_parallel_tree": 40, "max_depth": 14, "learning_rate": 1, "colsample_bynode": 0.5}
        return _train(columns, targets, parameters, num_boost_round=1)

    @staticmethod
    def fit_quantile(columns: Columns, targets: Floats, share: float) -> "Trees":
        """Fit the `share` quantile of the targets."""
        parameters = {"objective": "reg:quantileerror", "quantile_alpha": share, "min_child_weight": 200}
        return _train(columns, targets, {**parameters, "max_depth": 4}, num_boost_round=30)

    def predict(self, columns: Columns) -> Floats:
        return self._loaded.predict(columns.select(self.features))

    @cached_property
    def _loaded(self) -> Booster:
        try:
            booster = Booster.read(self.booster)
            if booster.features.max() < len(self.features):
                return booster
        except (LookupError, OverflowError, RecursionError, TypeError, ValueError):
            pass
        raise InputError("the model's trees are damaged. `tuner train` makes a new model.")


def import_xgboost() -> Any:
    """Raises InputError if it is missing. Call it before any long work that ends in a fit."""
    try:
        import xgboost
    except ModuleNotFoundError:
        raise InputError("fitting a model needs XGBoost. Run: pip install 'tuner[train]'") from None
    return xgboost


def _train(columns: Columns, targets: Floats, parameters: Mapping[str, Any], **options: Any) -> Trees:
    xgboost = import_xgboost()

    # A single thread sums in a fixed order, so that the trees are the same on every machine.
    common = {"subsample": 0.7, "max_bin": 64, "seed": 0, "nthread": 1}
    data = xgboost.DMatrix(columns.values, targets, nthread=1)
    booster = xgboost.train(
        {**common, "base_score": float(np.median(targets)), **parameters}, data, **options
    )
    return Trees(columns.names, bytes(booster.save_raw("ubj")))

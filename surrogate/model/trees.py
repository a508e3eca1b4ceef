"""Gradient-boosted trees over named features. All use of XGBoost is here."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from collectors.errors import InputError
from surrogate.arrays import Floats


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
        """A stored model names the features that it reads, and so survives the addition of others."""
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
    caution: float = 0.0
    """At 1, logarithms are fitted for the least error in percent, which punishes overshooting more."""


@dataclass(frozen=True)
class Trees:
    features: tuple[str, ...]
    booster: bytes = field(repr=False)
    """In XGBoost's binary JSON, which its later versions read."""

    @staticmethod
    def fit(columns: Columns, targets: Floats, weights: Floats, settings: TreeSettings) -> "Trees":
        """The same input gives the same trees."""
        weights = weights / weights.mean()

        def huber(forecasts: Floats, _: Any) -> tuple[Floats, Floats]:
            errors = forecasts - targets
            trust = weights / np.sqrt(1 + (errors / settings.outlier_distance) ** 2)
            trust *= np.exp(settings.caution * np.clip(errors, -1.5, 1.5))
            return errors * trust, trust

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
        """What that share of the targets lie below."""
        parameters = {"objective": "reg:quantileerror", "quantile_alpha": share, "min_child_weight": 200}
        return _train(columns, targets, {**parameters, "max_depth": 4}, num_boost_round=30)

    def predict(self, columns: Columns) -> Floats:
        return np.asarray(self._loaded.inplace_predict(columns.select(self.features)), dtype=float)

    @cached_property
    def _loaded(self) -> Any:
        import xgboost

        try:
            return xgboost.Booster({"nthread": 1}, model_file=bytearray(self.booster))
        except xgboost.core.XGBoostError:
            raise InputError("the model's trees are damaged. `tuner train` makes a new model.") from None


def _train(columns: Columns, targets: Floats, parameters: Mapping[str, Any], **options: Any) -> Trees:
    import xgboost

    # One thread adds in one order, whatever the machine.
    common = {
        "subsample": 0.7,
        "max_bin": 64,
        "base_score": float(np.median(targets)),
        "seed": 0,
        "nthread": 1,
    }
    booster = xgboost.train(
        {**common, **parameters}, xgboost.DMatrix(columns.values, targets, nthread=1), **options
    )
    return Trees(columns.names, bytes(booster.save_raw("ubj")))

"""`tuner.apply()`: hooks the libraries of this process, so that their launches use stored results."""

import os
import sys
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

from collectors.backends.serving import CAPTURING, SERVING_MODULES, ServingModule
from collectors.errors import InputError
from collectors.imports import when_imported
from collectors.logs import configure_logging
from collectors.records.config import Config
from tuner.imports import import_ours
from tuner.serving.counters import CounterFile
from tuner.serving.decider import BackendResults
from tuner.store.winners import outdated_notice, read_tuned
from tuner.winners.tuned import Tuned, is_outdated

FALLBACKS = ("script", "predicted")
File = str | os.PathLike[str]
Importer = Callable[[str], ModuleType]
"""Imports one of our modules, in a way that leaves the user's modules of the same names alone."""


def apply(results: File | None = None, *, fallback: str = "script", exact: bool = False) -> int:
    """Use stored winners and rules for this process's launches, and return how many winners there are.

    `results` is a `.tuner` folder or an exported JSON file, and is read once, now. With `fallback` set to
    `predicted`, an autotuner with no winner takes the model's pick from its list, and times nothing. With
    `exact`, no rule is used: a winner serves only the call that it was checked on.
    """
    if fallback not in FALLBACKS:
        raise InputError(f"fallback is {fallback!r}. Give one of: {', '.join(FALLBACKS)}.")
    tuned = servable_results(results, exact, optional=fallback == "predicted")
    if notice := outdated_notice(tuned):
        warnings.warn(notice, stacklevel=2)
    serve(tuned, fallback, counters=None, importer=import_ours)
    return sum(not is_outdated(winner) for winner in tuned.winners)


def servable_results(results: File | None, exact: bool, optional: bool) -> Tuned:
    """Read the results that were checked on a GPU. `optional` lets the default store be absent."""
    stored = read_tuned(Path(results) if results else None, optional)
    tuned = stored.where(lambda result: result.device_name)
    return tuned.without_rules() if exact else tuned


def serve(tuned: Tuned, fallback: str, counters: CounterFile | None, importer: Importer) -> None:
    """Have each backend hook its library, as soon as the program has imported that.

    A script that one of our own commands is running is left alone, so that its own launches are seen.
    """
    if hasattr(sys, CAPTURING):
        return
    configure_logging()

    def load_fallback() -> Callable[[Any], Config | None] | None:
        return (
            importer("tuner.serving.in_process_search").choose_by_forecast
            if fallback == "predicted"
            else None
        )

    for serving in SERVING_MODULES:
        serves_callers = bool(serving.callers and tuned.of_backend(serving.callers).worth_serving.results)
        results = BackendResults(tuned.of_backend(serving.backend), counters, load_fallback, serves_callers)
        is_counted = counters is not None and (serving.serves_misses or bool(results.tuned.results))
        has_fallback = serving.serves_misses and fallback != "script"
        is_wanted = results.tuned.worth_serving.results or serves_callers or is_counted or has_fallback
        if is_wanted or serving.backend in _installed:
            _installed.add(serving.backend)
            when_imported(serving.library, partial(_install, serving, results, importer))


_installed: set[str] = set()
"""The backends that an earlier call has hooked, whose results a later call must replace."""


def _install(
    serving: ServingModule, results: BackendResults, importer: Importer, library: ModuleType
) -> None:
    importer(serving.module).serve(results)

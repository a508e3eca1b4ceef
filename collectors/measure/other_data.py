"""Holds a launch's finalists to the other data that the script gives it, beside those that it is tuned on."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import torch

from collectors.backends.backend import LiveCall
from collectors.measure.guarded_copies import GuardedCopies
from collectors.measure.runner import GpuRunner
from collectors.records.config import Config
from collectors.records.outcomes import Confirmation, Measurement


class _Other(NamedTuple):
    runner: GpuRunner
    weight: float


class OtherData:
    """A launch's calls whose data are of other kinds. `roundings` are as `GuardedCopies` takes them."""

    def __init__(self, roundings: tuple[str, ...]) -> None:
        self._roundings = roundings
        self._others: list[_Other] = []

    def add(self, call: LiveCall, weight: float) -> None:
        """Add a call that counts `weight` times as much as the tuned one, if it fits and can be checked."""
        try:
            # The footprint was analysed for the tuned data, so it is not trusted for these.
            runner = GpuRunner(GuardedCopies(call, None, self._roundings))
            refusal, _ = runner.learn_baseline()
        except torch.OutOfMemoryError:
            return
        if not refusal:
            self._others.append(_Other(runner, weight))

    def objection(self, config: Config) -> Confirmation | None:
        """Return how a configuration fails on any of these calls, if it does."""
        for other in self._others:
            failures, damaged = other.runner.measure(config, methods=())
            if failures:
                detail = f"{failures[0].detail}, on the data of another of the script's calls"
                return Confirmation(replace(failures[0], detail=detail), damaged)
        return None

    def averaged(
        self, rounds: list[list[Measurement]], configs: Sequence[Config], method: str
    ) -> list[list[Measurement]]:
        """Turn the rounds of timing on the tuned call into means over all the calls."""
        weight_so_far = 1.0
        for other in self._others:
            weight_so_far += other.weight
            share = other.weight / weight_so_far
            pairs = zip(rounds, other.runner.compare(configs, method), strict=True)
            rounds = [_mixed(results, other_results, share) for results, other_results in pairs]
        return rounds


def _mixed(results: list[Measurement], other_results: list[Measurement], share: float) -> list[Measurement]:
    """Return one configuration's rounds with a `share` of each time taken from other rounds."""
    mixed = []
    for result, other in zip(results, other_results, strict=True):
        time_us = (1 - share) * (result.time_us or 0.0) + share * (other.time_us or 0.0)
        mixed.append(replace(result, time_us=time_us))
    return mixed

"""The stage of a run that gives all ranks of a distributed script one configuration for the same kernel.

Two configurations may add floats in different orders. If each rank were served its own winner, ranks that
ought to hold equal tensors could drift apart. So each rank's winner is measured on all ranks, and the one
that saves the most in total is stored for all. If none saves time, all ranks keep the script's configuration.
"""

from collections.abc import Sequence

from collectors.records.config import Config
from collectors.records.launch import Launch
from tuner.space.space import distinct
from tuner.tuning.job import TunedJob
from tuner.tuning.ranks import rank_groups


def agree_across_ranks(tuned_jobs: Sequence[TunedJob], launches: Sequence[Launch]) -> None:
    """Store one winner, or none, for each group of `launches` that differ only in their rank."""
    for group in rank_groups(launches):
        call_digests = {launch.call_digest for launch in group}
        members = [tuned for tuned in tuned_jobs if tuned.launch.call_digest in call_digests]
        covers_all_ranks = len(members) == len(group)
        agreed = _best_for_all(members) if covers_all_ranks else None
        for tuned in members:
            if not tuned.choice:
                continue
            if agreed is None:
                tuned.choice.settle_on_baseline(
                    "No configuration gains on all ranks, so each keeps the script's own."
                )
            else:
                tuned.choice.settle_on(agreed)


def _best_for_all(members: Sequence[TunedJob]) -> Config | None:
    """Return the winner of any rank that saves the most over all ranks, or None if each fails or loses."""
    winners = [tuned.choice.servable_config for tuned in members if tuned.choice]
    totals: list[tuple[float, Config]] = []
    for config in distinct(config for config in winners if config):
        savings_us = [_saving_us(tuned, config) for tuned in members]
        known_us = [saving_us for saving_us in savings_us if saving_us is not None]
        if len(known_us) == len(members):
            totals.append((sum(known_us), config))
    if not totals:
        return None
    total_us, best = max(totals, key=lambda total: total[0])
    return best if total_us >= 0 else None


def _saving_us(tuned: TunedJob, config: Config) -> float | None:
    return tuned.choice.saving_with(config, tuned.budget) if tuned.choice else None

"""Combines moves, and carries them from one configuration to another.

A *move* is a few transformations of a kernel's code that belong together, such as a hint for each loop. The
compiler says which moves a configuration allows. A *variant* is a configuration joined with transformations.
"""

from collections.abc import Collection, Iterable, Sequence

from collectors.records.config import Config
from collectors.records.transformations import joined, split
from collectors.transforms.knobs import parts_of
from collectors.transforms.sizes import FIXED, fixed_values, fixing
from tuner.search.pool import CandidatePool

_CHOSEN_TOGETHER = ("order", "persistent")
"""Two moves on one of these subjects exclude each other."""


class Moves:
    """The moves of one launch. `varying` are the integer arguments that differ among its family's calls."""

    def __init__(self, pool: CandidatePool, varying: Collection[str], with_descriptors: bool) -> None:
        self._pool = pool
        self._varying = varying
        self._with_descriptors = with_descriptors

    def of(self, configs: Sequence[Config]) -> list[list[Config]]:
        """Return the moves that each configuration allows."""
        offers = self._pool.compiler.moves(self._pool.launch, configs)
        return [list(filter(None, map(self._permitted_part, moves))) for moves in offers]

    def carried_to(self, configs: Sequence[Config], transformations: Config) -> list[Config]:
        """Return a variant of each configuration, with those of some transformations that it allows.

        A value that describes the call, such as a descriptor's block, is replaced by the new call's.
        """
        variants = []
        for config, moves in zip(configs, self.of(configs), strict=True):
            carried: Config = {}
            for move in sorted(
                moves, key=lambda move: len(move.items() & transformations.items()), reverse=True
            ):
                wanted = _part_of(move, transformations)
                if not _excludes(carried, wanted):
                    carried = {**carried, **wanted}
            if carried:
                variants.append(joined(config, carried))
        return variants

    def _permitted_part(self, move: Config) -> Config:
        if kind_of(move) == "descriptor" and not self._with_descriptors:
            return {}
        if FIXED not in move:
            return move
        steady = {
            name: value for name, value in fixed_values(move[FIXED]).items() if name not in self._varying
        }
        return fixing(steady) if steady else {}


def accumulated(variants: Iterable[Config]) -> list[Config]:
    """Return the first variant with the transformations of the second too, then of the third, and so on."""
    combined: list[Config] = []
    together: Config = {}
    for variant in variants:
        config, move = split(variant)
        if not _excludes(together, move):
            together = {**together, **move}
            combined.append(joined(config, together))
    return combined[1:]


def kind_of(move: Config) -> str:
    """Return what a move does, in a word such as `num_stages` or `order`, without its place or its value."""
    subject, _, option = parts_of(next(iter(move)))
    return subject if subject in _CHOSEN_TOGETHER else option


def _excludes(chosen: Config, move: Config) -> bool:
    return not set(map(_slot_of, chosen)).isdisjoint(map(_slot_of, move))


def _slot_of(transformation: str) -> str:
    subject, _, _ = parts_of(transformation)
    return subject if subject in _CHOSEN_TOGETHER else transformation


def _part_of(move: Config, transformations: Config) -> Config:
    """Return the part of a move whose names are among some transformations."""
    part = {name: value for name, value in move.items() if name in transformations}
    is_indivisible = any(_slot_of(name) in _CHOSEN_TOGETHER for name in move)
    return {} if is_indivisible and part != move else part

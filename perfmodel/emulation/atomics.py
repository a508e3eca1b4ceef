"""Works out what atomics return and leave behind, when many threads apply them at once.

Threads that share an address take turns, in the order in which they are listed. Each is given back what the
one before it left, as on a GPU, so that counters hand out distinct tickets.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from perfmodel.analysis.integers import Array

Numbers = NDArray[Any]
"""A number for each thread. Any further axis holds numbers that are packed into one word."""


def _unsigned(function: np.ufunc) -> Callable[[Numbers, Numbers], Numbers]:
    """Return a function of integers that reads them as unsigned. Extending a sign keeps that order."""
    return lambda held, given: function(held.view(np.uint64), given.view(np.uint64)).view(held.dtype)


ATOMIC_FUNCTIONS: dict[str, Callable[[Numbers, Numbers], Numbers]] = {
    "add": np.add,
    "fadd": np.add,
    "max": np.maximum,
    "umax": _unsigned(np.maximum),
    "min": np.minimum,
    "umin": _unsigned(np.minimum),
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "exch": lambda held, given: given,
}
"""How each kind of atomic combines the value in memory with its own."""


def combine_in_turn(atomic: str, addresses: Array, held: Numbers, given: Numbers) -> tuple[Numbers, Numbers]:
    """Apply an atomic. Return the value that each thread gets back, and the final one at its address.

    `held` is what each thread's address holds before any of them has its turn.
    """
    combine = ATOMIC_FUNCTIONS[atomic]
    order = np.argsort(addresses, kind="stable")
    _, starts, counts = np.unique(addresses[order], return_index=True, return_counts=True)
    turns = np.arange(len(order)) - np.repeat(starts, counts)

    # A scan by doubling: each entry ends as what its address holds after that thread's turn.
    after = given[order]
    after[starts] = combine(held[order[starts]], after[starts])
    distance = 1
    while distance < counts.max():
        later = np.flatnonzero(turns >= distance)
        after[later] = combine(after[later - distance], after[later])
        distance *= 2

    seen = held.copy()
    later = np.flatnonzero(turns)
    seen[order[later]] = after[later - 1]
    final = np.empty_like(held)
    final[order] = np.repeat(after[starts + counts - 1], counts, axis=0)
    return seen, final


def swap_in_turn(addresses: Array, held: Array, expected: Array, given: Array) -> tuple[Array, Array]:
    """Apply a compare-and-swap, and return the same as `combine_in_turn`.

    In each round, the threads that expect another value fail, and then the first of the others swaps.
    """
    _, first_uses, groups = np.unique(addresses, return_index=True, return_inverse=True)
    current = held[first_uses]
    seen = held.copy()
    waiting = np.arange(len(addresses))
    while len(waiting):
        seen[waiting] = current[groups[waiting]]
        waiting = waiting[seen[waiting] == expected[waiting]]
        waiting = waiting[given[waiting] != expected[waiting]]  # Such a swap changes nothing.
        _, winners = np.unique(groups[waiting], return_index=True)
        current[groups[waiting[winners]]] = given[waiting[winners]]
        waiting = np.delete(waiting, winners)
    return seen, current[groups]

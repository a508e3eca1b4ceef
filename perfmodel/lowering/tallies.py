"""The containers in which the model counts a kernel's instructions and traffic, loop by loop.

A *tally* maps names to amounts, and a name that was never counted reads as zero. An amount is a total over
all of a loop's iterations in one program (one block of threads). A *mix* is a set of tallies that holds one
thread's machine instructions, under the names in `CLASSES` and `SCHEDULE`.
"""

from collections import defaultdict

Tally = defaultdict[str, float]
Tallies = defaultdict[int, Tally]
"""A tally for each loop, by its index in `Workload.loops`. Code outside all loops is under `TOP_LEVEL`."""

CLASSES = [
    "float",
    "integer",
    "special",
    "double",
    "tensor",
    "load",
    "store",
    "shared",
    "shuffle",
    "spill",
    "barrier",
    "other",
]
"""The classes of machine instruction. Every instruction is in exactly one."""

SCHEDULE = ["stall_clocks", "load_waits", "tensor_waits", "shared_bytes"]
"""The other amounts in a mix. They have the names and meanings of fields of `CodeRegion`."""

_TERMS_OF_INTEGER_INSTRUCTIONS = ("data", "conversions", "index")
_TINY = 1e-9


def new_tallies() -> Tallies:
    """Return tallies in which every amount of every loop is zero."""
    return defaultdict(lambda: defaultdict(float))


def rough_instruction_count(terms: Tally) -> float:
    """Return about how many instructions a loop executes, from its tally of the IR. It is never zero."""
    return _TINY + sum(terms[name] for name in (*CLASSES, *_TERMS_OF_INTEGER_INSTRUCTIONS))

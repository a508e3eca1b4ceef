"""The records that describe made-up inputs for a launch, and what a kernel does with its data.

To check a candidate configuration, it is run beside the baseline (the script's own configuration) on inputs
that could tell the two apart. First a kernel's code is read to learn what each buffer is used for
(`DataUses`). From that, the inputs are chosen (`Inputs`). Those that a GPU is to try make a `Challenge`.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TypeVar

from perfmodel.emulation.fills import Fill

ORDINARY_FLOAT = 0.37
"""Stands for a float argument, which may have any value when the tuned launch is later run."""

_Argument = TypeVar("_Argument")


@dataclass(frozen=True)
class Inputs:
    """A made-up input for a launch, given as changes to the input that was captured from the script.

    A fill is a recipe for a buffer's contents. A buffer with no fill holds the script's integers, or plain
    random floats. The fields are tuples so that an input can be a key of a cache.
    """

    description: str = ""
    """For the user, as in "with `lengths` at 4096". Empty for ordinary data."""
    fills: tuple[tuple[str, Fill], ...] = ()
    """The name of each buffer that is refilled, with its fill."""
    scalars: tuple[tuple[int, int | float], ...] = ()
    """The position of each scalar argument that is changed, with its new value."""
    forced_branches: tuple[tuple[str, bool], ...] = ()
    """The source line of a branch on data, with the way that it goes whatever its condition."""
    bounds_floats: bool = False
    """Whether floats overflow at their own width. Otherwise all are computed in 64 bits."""
    underflows: bool = False
    """Whether some floats are so small that only the finiteness of results can be compared."""

    def with_fills(self, fills: Mapping[str, Fill], description: str = "") -> "Inputs":
        """Return this input with some fills added or replaced, and with a new description."""
        merged = {**dict(self.fills), **fills}
        return replace(self, fills=tuple(sorted(merged.items())), description=description)

    def changed_arguments(self, arguments: tuple[_Argument, ...]) -> tuple[_Argument | int | float, ...]:
        """Return a launch's arguments with this input's scalars in place of the captured ones."""
        scalars = dict(self.scalars)
        return tuple(scalars.get(position, argument) for position, argument in enumerate(arguments))


@dataclass(frozen=True)
class BufferUse:
    """A summary of what a kernel does with the values that it loads from one buffer."""

    name: str
    is_float: bool
    bits: int
    """The width of an element."""
    addresses: bool = False
    """Whether the values reach an address, as indices do."""
    limits: bool = False
    """Whether the values reach a mask, a branch or a loop's bounds, as lengths do."""
    selects: bool = False
    """Whether the values choose between other values, as a label or a length in `tl.where` does."""
    places_writes: bool = False
    """Whether the values reach the address of a store or an atomic."""
    load_sites: int = 1
    """How many of the kernel's operations load from the buffer."""
    specials: tuple[int, ...] = ()
    """The integers that the values are compared with, such as -1 for padding."""
    amplifiers: tuple[str, ...] = ()
    """The operations that the values reach which may overflow sooner with another size of tile.

    An exponential of a running sum is one. Each is given by its name and source line.
    """
    measures: bool = False
    """Whether the values are floats that act as lengths."""
    normalised: bool = False
    """Whether the values reach a maximum that an exponential depends on, as the logits of a softmax do."""

    @property
    def steers(self) -> bool:
        """Whether the values decide which memory is touched or which code runs."""
        return self.addresses or self.limits


@dataclass(frozen=True)
class DataUses:
    """A summary of what a kernel does with all its data."""

    buffers: tuple[BufferUse, ...] = ()
    """The buffers that it loads from. Tables of pointers and locks are left out, and so are never varied."""
    free_scalars: tuple[tuple[int, int | float], ...] = ()
    """The position of each scalar argument that may take any value, with an ordinary value for it."""
    is_piecewise: bool = True
    """Whether it compares floats, or takes their maximum or magnitude. If not, one random input is enough."""
    thresholds: tuple[float, ...] = ()
    """The numbers that floats are compared with."""
    data_branches: tuple[str, ...] = ()
    """The source lines of the branches that data decide."""
    depends_on_order: bool = False
    """Whether programs use what atomics return, as with a lock or a queue."""

    @property
    def floats(self) -> list[BufferUse]:
        """The buffers of floats."""
        return [use for use in self.buffers if use.is_float]

    @property
    def steering_integers(self) -> list[BufferUse]:
        """The buffers of integers that decide addresses or control flow, such as lengths and indices."""
        return [use for use in self.buffers if not use.is_float and use.steers]

    @property
    def payload_integers(self) -> list[BufferUse]:
        """The buffers of integers that are only computed with, such as packed weights."""
        return [use for use in self.buffers if not (use.is_float or use.steers)]


SHUFFLED = "with its integers shuffled"
"""The description of the input on which a GPU shuffles the buffers in `Challenge.shuffled`."""


@dataclass(frozen=True)
class Challenge:
    """The made-up inputs on which a GPU compares a candidate with the baseline."""

    uses: DataUses = DataUses()
    inputs: tuple[Inputs, ...] = ()
    """Ordinary data first. With none, only tensors that are blank or updated in place are refilled."""
    shuffled: tuple[str, ...] = ()
    """The integer tensors, among a host function's arguments, whose use is not known."""
    illegal: tuple[str, ...] = ()
    """The descriptions of the inputs on which the baseline has faulted."""

    def renamed(self, new_names: Mapping[str, str]) -> "Challenge":
        """Turn a kernel's challenge into one for the Python function that launches the kernel.

        `new_names` maps the kernel's buffers to the function's arguments. Other buffers are dropped.
        """
        buffer_uses = tuple(
            replace(use, name=new_names[use.name]) for use in self.uses.buffers if use.name in new_names
        )
        renamed_inputs = []
        for inputs in self.inputs:
            fills = tuple((new_names[name], fill) for name, fill in inputs.fills if name in new_names)
            renamed_inputs.append(replace(inputs, fills=fills))
        return Challenge(uses=replace(self.uses, buffers=buffer_uses), inputs=tuple(renamed_inputs))

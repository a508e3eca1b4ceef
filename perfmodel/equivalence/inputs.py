"""A made-up input for a launch, and what a kernel does with its data, from which inputs are chosen."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from perfmodel.emulation.fills import Fill

ORDINARY_FLOAT = 0.37
"""Stands for a run-time float, which may have any value when the launch is served."""


@dataclass(frozen=True)
class Inputs:
    """A buffer with no fill holds the script's integers, or plain floats."""

    description: str = ""
    """For the user, as in "with `lengths` at 4096". Empty for ordinary data."""
    fills: tuple[tuple[str, Fill], ...] = ()
    """By the buffer's name."""
    scalars: tuple[tuple[int, int | float], ...] = ()
    """Run-time arguments that are changed, by position."""
    forced_branches: tuple[tuple[str, bool], ...] = ()
    """The source line of a branch on data, with the way that it goes."""
    bounds_floats: bool = False
    """Whether floats overflow at their own width. Otherwise all are computed in 64 bits."""
    underflows: bool = False
    """Whether some floats are so small that only the finiteness of results can be compared."""

    def with_fills(self, fills: Mapping[str, Fill], description: str = "") -> "Inputs":
        merged = tuple(sorted({**dict(self.fills), **fills}.items()))
        return replace(self, fills=merged, description=description)


@dataclass(frozen=True)
class BufferUse:
    """What a kernel does with the values that it loads from one buffer."""

    name: str
    is_float: bool
    bits: int
    addresses: bool = False
    """Whether the values reach an address, as indices do."""
    limits: bool = False
    """Whether they reach a mask, a branch or a loop's bounds, as lengths do."""
    selects: bool = False
    """Whether they choose between values, as a label or a length in `tl.where` does."""
    places_writes: bool = False
    """Whether they reach the address of a store or an atomic."""
    load_sites: int = 1
    specials: tuple[int, ...] = ()
    """The integers that they are compared with."""
    amplifiers: tuple[str, ...] = ()
    """The operations they reach which may overflow sooner in another tiling, as `Trace.peaks` names them."""
    measures: bool = False
    """Whether they are floats that act as lengths."""
    normalised: bool = False
    """Whether they reach a maximum that an exponential depends on, as the logits of a softmax do."""

    @property
    def steers(self) -> bool:
        return self.addresses or self.limits


@dataclass(frozen=True)
class DataUses:
    """What a kernel does with all its data. Tables of pointers and locks are left out, and never varied."""

    buffers: tuple[BufferUse, ...] = ()
    free_scalars: tuple[tuple[int, int | float], ...] = ()
    """The position of each run-time argument that may take any value, with an ordinary value for it."""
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
        return [use for use in self.buffers if use.is_float]

    @property
    def steering_integers(self) -> list[BufferUse]:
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
    """Integer arguments of a host function whose use is not known."""
    illegal: tuple[str, ...] = ()
    """The descriptions of the inputs on which the baseline has faulted."""

    def renamed(self, names: Mapping[str, str]) -> "Challenge":
        """Return a kernel's challenge for the function that launches it, in that function's buffer names."""
        uses = tuple(replace(use, name=names[use.name]) for use in self.uses.buffers if use.name in names)
        inputs = (
            replace(inputs, fills=tuple((names[name], fill) for name, fill in inputs.fills if name in names))
            for inputs in self.inputs
        )
        return Challenge(replace(self.uses, buffers=uses), tuple(inputs))

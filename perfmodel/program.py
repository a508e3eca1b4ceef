"""The model's input: one configuration of one launch."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Buffer:
    """One allocation. Arguments that alias each other point into the same buffer."""

    name: str
    size_bytes: int
    contents: NDArray[np.uint8] | None = field(default=None, compare=False, repr=False)
    """The raw bytes of integer data, where they are known."""
    element: str = ""
    """The type of its first tensor's elements, as the IR names it."""
    row_elements: int = 0
    """The length of its first tensor's last axis."""


@dataclass(frozen=True)
class Pointer:
    buffer: int
    """An index into `Program.buffers`."""
    offset_bytes: int = 0


@dataclass(frozen=True)
class AccessLayout:
    """How the compiler spreads a load or store over threads."""

    axis: int
    """The axis along which neighbouring threads lie."""
    elements_per_thread: int
    """The run of elements along that axis which it can prove to be contiguous and aligned."""


@dataclass(frozen=True)
class Program:
    """Triton IR with all that is needed to follow its addresses and loops."""

    ir: str
    grid: tuple[int, ...]
    arguments: tuple[Pointer | int | float, ...]
    """One for each parameter of the IR's function. A host-side descriptor is its base, shape and strides."""
    buffers: tuple[Buffer, ...]
    layouts: tuple[AccessLayout | None, ...] = ()
    """One for each load, store and atomic through plain pointers, in the order of the IR's text."""


@dataclass(frozen=True)
class Options:
    """Compiler options that leave the IR as it is."""

    num_warps: int = 4
    num_stages: int = 3
    maxnreg: int | None = None
    waves_per_eu: int = 0


@dataclass(frozen=True)
class CodeRegion:
    """The machine instructions of one loop, without its inner loops, or those outside all loops."""

    depth: int
    innermost: bool
    counts: Mapping[str, int]
    """Instructions by class: float, integer, special, double, tensor, load, store, shared, shuffle, spill,
    barrier and other."""
    stall_clocks: int | None = None
    """Clocks that one warp, running alone, needs to issue them, by the compiler's own schedule."""
    load_waits: int | None = None
    """The round trips to memory that it waits for, one after another."""
    copies: int | None = None
    """How many of its loads are asynchronous copies to shared memory."""
    tensor_waits: int | None = None
    """How often the region waits for asynchronous matrix instructions."""
    shared_bytes: int | None = None
    """Bytes per thread moved to and from shared memory."""


@dataclass(frozen=True)
class CompilerFacts:
    """Resource use and machine code statistics from a full compile for the target."""

    registers: int
    spill_bytes: int
    """Spilled bytes per thread."""
    shared_bytes: int
    tensor_memory_columns: int = 0
    regions: tuple[CodeRegion, ...] = ()
    """The machine code's regions in program order, or empty if it could not be read."""

"""What one block of a CUDA or HIP kernel does. Instructions are counted once for each warp."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from perfmodel.program import CompilerFacts


@dataclass(frozen=True)
class Traffic:
    """A block's loads, stores or atomics of one buffer."""

    buffer: str
    kind: str
    line: int
    """The costliest one in the source."""
    requests: float
    lines: float
    sectors: float
    distinct_bytes: float
    """These three are distinct within each request."""
    wavefronts: float
    requested_bytes: float
    runs: float
    """Contiguous ranges, within each execution by the block."""
    touched_bytes: float
    """Of the sectors that are distinct within each execution by the block."""
    block_bytes: float
    """Of those that are distinct within the whole block."""
    reuse_distance_bytes: float
    """What the block typically touches of the buffer before it comes back to a sector."""
    new_shares: tuple[float, ...]
    """For each axis, the share of the next block's sectors that this one has not touched."""
    span_bytes: int
    """Of the whole grid."""


@dataclass(frozen=True)
class SharedTraffic:
    line: int
    requests: float = 0.0
    wavefronts: float = 0.0
    """Clocks of the banks, with their conflicts."""
    data_wavefronts: float = 0.0
    """Those that the distinct words would fill."""


@dataclass(frozen=True)
class ThreadWork:
    file: str
    block: tuple[int, ...]
    dynamic_shared_bytes: int
    facts: CompilerFacts
    counts: Mapping[str, float]
    """Machine instructions, by the classes of `CodeRegion.counts`."""
    chain: Mapping[str, float]
    """What a warp waits for: `stall_clocks`, `load_waits`, `copy_waits`, `barrier` and `shuffle`."""
    code_instructions: int
    float_operations: float
    """Of all its threads, as the IR has them."""
    tensor_flops: Mapping[str, float]
    traffic: tuple[Traffic, ...]
    shared: SharedTraffic
    instructions_by_line: Mapping[str, float]
    busy_share: float
    """Of the blocks. The others leave at once."""

    @property
    def threads(self) -> int:
        return math.prod(self.block)

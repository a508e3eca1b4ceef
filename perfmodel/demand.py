"""What one configuration asks of one GPU's pipelines."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Phase:
    """Work in one part of the average program. Instructions are counted once per warp that issues them."""

    instructions: float = 0.0
    float_instructions: float = 0.0
    integer_instructions: float = 0.0
    special_instructions: float = 0.0
    double_instructions: float = 0.0
    memory_instructions: float = 0.0
    spill_instructions: float = 0.0
    atomic_instructions: float = 0.0

    # Clocks of one SM's tensor cores at their peak, by the kind of instruction.
    tensor_clocks: float = 0.0
    async_tensor_clocks: float = 0.0
    legacy_tensor_clocks: float = 0.0
    background_share: float = 0.0
    """The share of tensor clocks that overlaps with the program's other work."""

    shared_bytes: float = 0.0
    conflicted_bytes: float = 0.0
    """What bank conflicts add to `shared_bytes`, if every access that may have one does."""
    l1_lines: float = 0.0
    l1_requests: float = 0.0
    l2_read_bytes: float = 0.0
    l2_write_bytes: float = 0.0
    l2_lines: float = 0.0
    partial_sectors: float = 0.0
    straddled_sectors: float = 0.0
    atomic_sectors: float = 0.0

    # Steps that each wait for the one before.
    round_trips: float = 0.0
    cached_round_trips: float = 0.0
    stall_clocks: float = 0.0
    """Clocks that one warp, running alone, needs to issue its instructions."""
    tensor_waits: float = 0.0
    awaited_atomics: float = 0.0
    prefetches: float = 0.0
    barriers: float = 0.0
    shuffle_steps: float = 0.0
    dots: float = 0.0


@dataclass(frozen=True)
class Demand:
    steady: Phase
    """The loops whose loads are prefetched."""
    rest: Phase
    prefetch_distance: float
    """How many iterations ahead loads are prefetched."""

    programs: float
    idle_programs: float
    """Additional programs that exit immediately."""
    longest_program: float
    warps: float
    resident_programs: float
    """How many programs fit on one SM."""
    code_instructions: float
    l1_bytes: float
    """The L1 capacity of an SM that is left after shared memory."""
    spill_bytes_per_sm: float

    # For the whole launch.
    first_read_bytes: float
    """Distinct bytes, which DRAM must supply once."""
    written_bytes: float
    unfilled_bytes: float
    """The rest of sectors that are only partly written, which must be read first."""
    refetch_bytes: float
    """Bytes read again by a later wave of programs. They hit L2 if `wave_bytes` fit there."""
    wave_bytes: float
    reread_bytes: float
    """Bytes read again by the same program. They hit L2 if `reread_distance_bytes` fit there."""
    reread_distance_bytes: float
    scattered_read_bytes: float
    scattered_write_bytes: float
    """Bytes weighted by how short their contiguous runs are."""
    contended_atomics: float
    """Atomic updates of a sector that queue for one line."""

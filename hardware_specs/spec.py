"""`GpuSpec`, the record of one GPU's sizes, rates and latencies, and the error for a bad spec.

The loader builds a `GpuSpec` from a TOML file whose keys are the record's fields. The performance model
reads the record to turn a kernel's work into a time.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

TENSOR_DTYPES = ("fp64", "tf32", "fp32", "fp16", "bf16", "int8", "fp8", "fp4")
"""The data types for which a spec may give a tensor-core rate."""
CORRECTION_TERMS = ("constant", "launch", "dram", "l2", "tensor", "issue", "shared", "latency")
"""The keys of `GpuSpec.correction`: a constant, and one term for each thing that can limit a kernel."""

_FLOPS_PER_MULTIPLY_ADD = 2
_MEGA_PER_TERA = 1e6


class SpecError(ValueError):
    """A GPU name or spec file that cannot be used. The message is written for the user."""


def sms_per_processor(target: str) -> int:
    """Return how many SMs the driver counts as one multiprocessor, for a target such as "gfx1100".

    On AMD's RDNA a multiprocessor is a pair of compute units. On every other GPU it is one SM.
    """
    is_rdna = target.startswith("gfx1")
    return 2 if is_rdna else 1


@dataclass(frozen=True, kw_only=True)
class GpuSpec:
    """The description of one GPU as its driver shows it. docs/reference/files.md has its fields.

    An SM (streaming multiprocessor) is a compute unit on AMD. Rates are for dense matrices, and those
    "per clock" are for one SM, except `atomic_sectors_per_clock`. A lane is one thread's result, so a fused
    multiply-add counts once in a lane rate and twice in a FLOP rate.
    """

    name: str
    aliases: tuple[str, ...] = ()
    pci_ids: tuple[str, ...] = ()
    """On AMD, the PCI device IDs that the part has, such as "74a1". Other parts may have them too."""
    vendor: str
    """Either "nvidia" or "amd"."""
    architecture: str
    """The generation, such as "hopper"."""
    family: str
    """The die, such as "GH100"."""
    target: str
    """What the compiler builds for, such as "sm_90" or "gfx942"."""

    # Arithmetic.
    sm_count: int
    clock_mhz: float
    tensor_clock_mhz: float
    """The clock at which the data sheet's tensor rates hold."""
    warp_size: int
    schedulers_per_sm: int
    issue_lanes_per_clock: float
    fp32_lanes_per_clock: float
    fp64_lanes_per_clock: float
    int_lanes_per_clock: float
    special_lanes_per_clock: float
    """The rate of special functions, such as `exp2` and `rsqrt`."""
    # Left out of the hash, since a dict has none, so that a spec can be a cache key.
    tensor_flops_per_clock: Mapping[str, float] = field(hash=False)
    """The tensor cores' rate for each of `TENSOR_DTYPES` that they support."""

    # Limits on how many blocks of threads fit on an SM.
    registers_per_sm: int
    max_registers_per_thread: int
    register_granule: int
    """The step in which a thread's registers are allocated."""
    max_warps_per_sm: int
    max_blocks_per_sm: int
    max_threads_per_block: int
    shared_bytes_per_sm: int
    max_shared_bytes_per_block: int
    shared_reserved_bytes_per_block: int
    """The shared memory that the driver adds to each block."""
    tensor_memory_columns: int
    """The size of Blackwell's memory for accumulators, or 0 on a GPU that has none."""

    # Memory.
    shared_bytes_per_clock: float
    l1_bytes: int
    """The L1 cache of one SM. On NVIDIA it includes shared memory."""
    l1_bytes_per_clock: float
    l2_bytes: int
    l2_partitions: int
    """The number of separate L2 caches, which share no data."""
    l2_bandwidth_gb_s: float
    l2_bytes_per_clock_per_sm: float
    last_level_cache_bytes: int
    """The size of AMD's Infinity Cache, or 0."""
    last_level_bandwidth_gb_s: float
    dram_bytes: int
    dram_bandwidth_gb_s: float
    dram_efficiency: float
    """The share of `dram_bandwidth_gb_s` that a copy sustains."""
    atomic_sectors_per_clock: float
    """The 32-byte sectors of atomic updates that L2 completes, for the whole GPU."""

    # Clocks until a dependent instruction can use a result.
    alu_latency_clocks: float
    shared_latency_clocks: float
    l1_latency_clocks: float
    l2_latency_clocks: float
    dram_latency_clocks: float

    # Power, and links to other GPUs.
    power_limit_w: float
    interconnect: str
    interconnect_gb_s: float
    linked_gpus: int = 8
    """How many GPUs the interconnect joins. Larger groups talk through the network."""
    network_gb_s: float = 50.0

    # Where the figures come from.
    sources: tuple[str, ...] = ()
    estimated: tuple[str, ...] = ()
    """The names of the fields that no source settles."""
    measured: tuple[str, ...] = ()
    """The names of the fields that microbenchmarks measured."""

    based_on: str = ""
    """For a user's spec file, the name of the built-in GPU that the file extends."""
    calibration_rows: int = 0
    """The number of timings on which `correction` was fitted."""
    correction: Mapping[str, float] = field(default_factory=dict, hash=False)
    """A weight in log time for each of `CORRECTION_TERMS`, fitted by `tuner calibrate`."""

    def __post_init__(self) -> None:
        # JSON and TOML give lists, and the caller's table must not be able to change a frozen record.
        for name in ("aliases", "pci_ids", "sources", "estimated", "measured"):
            object.__setattr__(self, name, tuple(getattr(self, name)))
        for name in ("tensor_flops_per_clock", "correction"):
            object.__setattr__(self, name, dict(getattr(self, name)))

    def peak_tflops(self, dtype: str) -> float:
        """Return the dense matrix-multiply peak for `dtype`, or 0.0 if this GPU has no unit for the type.

        fp32 and fp64 run on the ordinary lanes where the tensor cores do not take them.
        Raises SpecError if `dtype` is not one of TENSOR_DTYPES.
        """
        if dtype not in TENSOR_DTYPES:
            raise SpecError(f"Unknown data type {dtype!r}. Use one of {', '.join(TENSOR_DTYPES)}.")
        if dtype in self.tensor_flops_per_clock:
            return self.tensor_flops_per_clock[dtype] * self.sm_count * self.tensor_clock_mhz / _MEGA_PER_TERA
        lanes_by_dtype = {"fp32": self.fp32_lanes_per_clock, "fp64": self.fp64_lanes_per_clock}
        flops_per_clock = _FLOPS_PER_MULTIPLY_ADD * lanes_by_dtype.get(dtype, 0.0)
        return flops_per_clock * self.sm_count * self.clock_mhz / _MEGA_PER_TERA

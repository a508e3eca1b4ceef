"""The record that describes one GPU."""

from collections.abc import Mapping
from dataclasses import dataclass, field

TENSOR_DTYPES = ("fp64", "tf32", "fp32", "fp16", "bf16", "int8", "fp8", "fp4")
CORRECTION_TERMS = ("constant", "launch", "dram", "l2", "tensor", "issue", "shared", "latency")


class SpecError(ValueError):
    """A GPU name or spec file cannot be used. The message is written for the user."""


def sms_per_processor(target: str) -> int:
    """On RDNA, what the driver counts as one multiprocessor is a pair of compute units."""
    return 2 if target.startswith("gfx1") else 1


@dataclass(frozen=True, kw_only=True)
class GpuSpec:
    """One GPU as its driver shows it. docs/gpus.md defines every field.

    An SM is a compute unit on AMD. Rates are dense, and those "per clock" are for one SM, except
    `atomic_sectors_per_clock`. A lane is one thread's result, so a fused multiply-add counts once in a
    lane rate and twice in a FLOP rate.
    """

    name: str
    aliases: tuple[str, ...] = ()
    vendor: str
    architecture: str
    family: str
    target: str

    sm_count: int
    clock_mhz: float
    tensor_clock_mhz: float
    warp_size: int
    schedulers_per_sm: int
    issue_lanes_per_clock: float
    fp32_lanes_per_clock: float
    fp64_lanes_per_clock: float
    int_lanes_per_clock: float
    special_lanes_per_clock: float
    # Left out of the hash, since a dict has none, so that a spec can be a cache key.
    tensor_flops_per_clock: Mapping[str, float] = field(hash=False)

    registers_per_sm: int
    max_registers_per_thread: int
    register_granule: int
    max_warps_per_sm: int
    max_blocks_per_sm: int
    max_threads_per_block: int
    shared_bytes_per_sm: int
    max_shared_bytes_per_block: int
    shared_reserved_bytes_per_block: int
    tensor_memory_columns: int

    shared_bytes_per_clock: float
    l1_bytes: int
    l1_bytes_per_clock: float
    l2_bytes: int
    l2_partitions: int
    l2_bandwidth_gb_s: float
    l2_bytes_per_clock_per_sm: float
    last_level_cache_bytes: int
    last_level_bandwidth_gb_s: float
    dram_bytes: int
    dram_bandwidth_gb_s: float
    dram_efficiency: float
    atomic_sectors_per_clock: float

    alu_latency_clocks: float
    shared_latency_clocks: float
    l1_latency_clocks: float
    l2_latency_clocks: float
    dram_latency_clocks: float

    power_limit_w: float
    interconnect: str
    interconnect_gb_s: float

    linked_gpus: int = 8
    """How many GPUs that interconnect joins. More talk through the network."""
    network_gb_s: float = 50.0

    sources: tuple[str, ...] = ()
    estimated: tuple[str, ...] = ()
    measured: tuple[str, ...] = ()

    based_on: str = ""
    """For a user's spec file, the name of the built-in GPU that it extends."""
    calibration_rows: int = 0
    correction: Mapping[str, float] = field(default_factory=dict, hash=False)
    """A weight in log time for each of `CORRECTION_TERMS`, fitted by `tuner calibrate`."""

    def __post_init__(self) -> None:
        # JSON and TOML give lists, and the caller's table must not be able to change a frozen record.
        for name in ("aliases", "sources", "estimated", "measured"):
            object.__setattr__(self, name, tuple(getattr(self, name)))
        for name in ("tensor_flops_per_clock", "correction"):
            object.__setattr__(self, name, dict(getattr(self, name)))

    def peak_tflops(self, dtype: str) -> float:
        """Return the dense matrix-multiply peak for `dtype`, or 0.0 if this GPU has no unit for it.

        fp32 and fp64 run on the ordinary lanes where the tensor cores do not take them.
        Raises SpecError if `dtype` is not one of TENSOR_DTYPES.
        """
        if dtype not in TENSOR_DTYPES:
            raise SpecError(f"Unknown data type {dtype!r}. Use one of {', '.join(TENSOR_DTYPES)}.")
        if dtype in self.tensor_flops_per_clock:
            return self.tensor_flops_per_clock[dtype] * self.sm_count * self.tensor_clock_mhz / 1e6
        lanes = {"fp32": self.fp32_lanes_per_clock, "fp64": self.fp64_lanes_per_clock}.get(dtype, 0.0)
        return 2 * lanes * self.sm_count * self.clock_mhz / 1e6

"""The description of the machine on which kernels are compiled and measured."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Machine:
    """The installed versions, and what the driver reports of the GPU. An unknown figure is 0."""

    triton_version: str
    gpu_name: str | None = None
    """The name that the driver gives, or None if there is no usable GPU."""
    target: str = ""
    """The compiler's name for the architecture, such as `sm_90` or `gfx942`."""
    sm_count: int = 0
    l2_bytes: int = 0
    """The size of one partition of the L2 cache, where the GPU has several."""
    dram_bytes: int = 0
    torch_version: str = ""
    driver_version: str = ""
    clock_mhz: float = 0.0
    dram_bandwidth_gb_s: float = 0.0

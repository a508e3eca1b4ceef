"""Descriptions of GPUs: one TOML file for each, a loader, and matching of names.

A *spec* (`GpuSpec`) holds the sizes, rates and latencies of one GPU, which the performance model reads.
`load_gpu` returns the spec for a name such as "H100", or for a user's own file. This package needs no GPU,
and imports no other package of the project.
"""

from hardware_specs.loader import list_gpus, load_gpu
from hardware_specs.spec import GpuSpec, SpecError

__all__ = ["GpuSpec", "SpecError", "list_gpus", "load_gpu"]

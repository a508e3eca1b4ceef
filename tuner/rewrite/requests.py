"""The requests of `tuner optimize` to its child processes. `checks/role.py` answers them."""

from collections.abc import Sequence
from dataclasses import dataclass

from collectors.process.messages import Request
from collectors.records.extraction import CallArguments, Extraction, RewriteVerdict
from collectors.records.launch import Launch
from hardware_specs import GpuSpec

REWRITE_CHECKER = "tuner.rewrite.checks.role:RewriteCheckerRole"


@dataclass(frozen=True)
class ExtractLaunch(Request[Extraction]):
    """Lift a launch out of its script as a function. Its integer tensors are saved in `contents_file`."""

    launch: Launch
    gpu: GpuSpec
    on_gpu: bool
    contents_file: str


@dataclass(frozen=True)
class OpenOriginal(Request[list[CallArguments]]):
    """Run the original function on the CPU, and keep its results. The reply has more shapes for the GPU."""

    path: str
    extraction: Extraction
    roundings: tuple[str, ...]
    gpu: GpuSpec


@dataclass(frozen=True)
class CheckOnCpu(Request[RewriteVerdict]):
    """Compare a rewrite with the original. It goes to a fork of the process that answered `OpenOriginal`."""

    path: str


@dataclass(frozen=True)
class CheckOnGpu(Request[RewriteVerdict]):
    """Compare the variants of one rewrite with the original in `path`, and time the right ones."""

    path: str
    variants: Sequence[str]
    extraction: Extraction
    roundings: tuple[str, ...]
    cases: Sequence[CallArguments]

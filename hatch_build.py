"""Requires PyPI's Triton only where ROCm's, which it would write over, is not installed."""

import site
import sysconfig
from importlib import metadata
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

TRITON = "triton>=3.6"
OTHER_TRITONS = ("triton-rocm", "pytorch-triton-rocm", "pytorch-triton")


class TritonRequirement(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        # An isolated build takes these folders off the path.
        folders = [*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("purelib")]
        if not any(list(metadata.distributions(name=name, path=folders)) for name in OTHER_TRITONS):
            build_data["dependencies"].append(TRITON)

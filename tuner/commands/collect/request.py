"""The request and the result of `tuner collect`."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class CollectRequest:
    out: Path
    script: Path | None = None
    arguments: tuple[str, ...] = ()
    kernel: str | None = None
    families: tuple[str, ...] = ()
    overrides: Mapping[str, Sequence[str]] = field(default_factory=dict)
    configs: int = 300
    time_limit_s: float = math.inf
    compile_for: str | None = None
    seed: int = 0
    devices: tuple[int, ...] = ()
    shard: tuple[int, int] = (0, 1)
    """(index, count): sweep every `count`th sampled configuration, starting at `index`."""


@dataclass(frozen=True)
class Collected:
    dataset: str
    gpu: str
    rows: int
    """The number of rows that this run added."""
    earlier_rows: int
    statuses: Mapping[str, int]
    complete: bool
    """False if the time limit or an error cut a sweep short. The same command then resumes it."""
    warnings: tuple[str, ...]

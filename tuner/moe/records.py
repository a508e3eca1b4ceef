"""What a user asks of `tuner moe`, and what comes back. `MoeResult`, as JSON, is the output of `--json`."""

import math
from dataclasses import dataclass
from pathlib import Path

from tuner.export.moe_files import TOKEN_COUNTS
from tuner.moe.layer import Layer
from tuner.results import Choice


@dataclass(frozen=True)
class MoeRequest:
    engine: str
    layer: Layer
    out: Path
    token_counts: tuple[int, ...] = TOKEN_COUNTS
    budget: int = 50
    """For each token count."""
    time_limit_s: float = math.inf
    gpu: str | None = None
    devices: tuple[int, ...] = ()


@dataclass(frozen=True)
class Entry:
    tokens: int
    default: Choice | None
    """What the engine uses without our file: the nearest entry that it ships, or else its default."""
    best: Choice | None
    """None if this token count was not tuned, and so keeps the entry that it had."""
    measurements: int


@dataclass(frozen=True)
class MoeResult:
    gpu: str
    mode: str
    """measured or predicted."""
    engine: str
    engine_version: str
    layer: Layer
    entries: tuple[Entry, ...]
    files: tuple[str, ...]
    environment: dict[str, str]
    """The variable to set for the engine to read the files."""
    warnings: tuple[str, ...]
    baseline: str
    """Whether each entry's `default` is from the engine's `shipped` file, or is its `default`."""

"""The request and the result of `tuner collect`, which sweeps kernels into a dataset.

To sweep a kernel is to compile and time a sample of its configurations. Each outcome is a row of the dataset.
The kernels are those of a user's script, or of the corpus: our built-in kernels, which come in families.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class CollectRequest:
    """The options of one `tuner collect`."""

    out: Path
    """The dataset's folder."""
    script: Path | None = None
    """None sweeps the corpus."""
    arguments: tuple[str, ...] = ()
    """The script's command-line arguments."""
    kernel: str | None = None
    """The name of the script's only kernel to sweep."""
    families: tuple[str, ...] = ()
    """The corpus's families to sweep. Empty means all."""
    overrides: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """The values that `--space` gives for a parameter, as text."""
    configs: int = 300
    """The most configurations for each kernel."""
    transformed: bool = False
    """Whether each configuration is swept with a transformation of the kernel's code."""
    time_limit_s: float = math.inf
    compile_for: str | None = None
    """A GPU's name. If it is set, configurations are compiled for that GPU and nothing is timed."""
    seed: int = 0
    devices: tuple[int, ...] = ()
    """The numbers of this machine's GPUs to measure on. Empty means the default one."""
    shard: tuple[int, int] = (0, 1)
    """(index, count): sweep every `count`th sampled configuration, starting at `index`."""


@dataclass(frozen=True)
class Collected:
    """A summary of one `tuner collect`. As JSON, it is the output of `--json`."""

    dataset: str
    """The path of the dataset's folder."""
    gpu: str
    rows: int
    """The number of rows that this run added."""
    earlier_rows: int
    """The number that the dataset already had."""
    statuses: Mapping[str, int]
    """The added rows, counted by status: `ok`, `compile_error` and so on."""
    complete: bool
    """False if the time limit or an error cut a sweep short. The same command then resumes it."""
    warnings: tuple[str, ...]

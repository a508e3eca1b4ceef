"""The request for one run: the options of `tuner run`, as a record that rejects contradictory ones.

The command line imports this module before it has started any child process, so it imports little.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from collectors.errors import InputError
from surrogate.llm.settings import LlmSettings

if TYPE_CHECKING:
    from collectors.records.script import Script
    from tuner.winners.call_stats import CallStats


@dataclass(frozen=True)
class RunRequest:
    """The options of one run."""

    # What to tune.
    script: "Path | Script"
    argument_lists: tuple[tuple[str, ...], ...] = ((),)
    """The script is run once with each list of command-line arguments."""
    ranged: bool = False
    """Whether the lists sample ranges, so that each kernel's shapes share one budget."""
    missed: "tuple[CallStats, ...]" = ()
    """Calls for which serving had no winner. If there are any, only these calls are tuned."""
    kernel: str | None = None
    """The name of the only kernel or host function to tune."""
    seed: int = 0

    # The space, and what to find in it.
    overrides: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """The values that the user gives some parameters, as text."""
    constraints: tuple[str, ...] = ()
    objective: str = "time"
    """`time` or `energy`."""
    timing: str | None = None
    """`cold`, `warm` or `graph`. None leaves the choice to the objective."""
    cover_pct: float | None = None
    """If set, also find the fewest configurations that are within this loss of the best on every shape."""
    bitwise: bool = False
    """Whether a winner must give the bits of the script's own configuration."""
    constants_only: bool = False
    """Whether to leave the kernels' code as it is written, and tune only constants and options."""
    kernels_only: bool = False
    """Whether to leave out the runs that profile the whole program, and time it with the winners."""

    # What to spend.
    budget: int = 50
    """The most configurations to measure for each launch."""
    total_budget: int | None = None
    """The most configurations to measure over all launches."""
    time_limit_s: float = math.inf

    # Where times and forecasts come from.
    gpu: str | None = None
    """The name or the spec file of the GPU to tune for. By default, this machine's."""
    devices: tuple[int, ...] = ()
    """The indices of this machine's GPUs to measure on."""
    ray: str | None = None
    """The address of a Ray cluster to measure on."""
    replay: tuple[Path, ...] = ()
    """Tables of recorded times that stand in for a GPU, one for each list of arguments."""
    model: str | None = None
    """The performance model. By default, the shipped one."""
    past_results: tuple[Path, ...] = ()
    """Files of earlier results, which steer the searches."""
    llm: LlmSettings | None = None

    def __post_init__(self) -> None:
        if self.replay:
            self._check_replay()
        if self.objective == "energy" and self.timing not in (None, "graph"):
            raise InputError("energy is measured on a graph that runs without a pause. Drop --timing.")
        if self.devices and self.ray:
            raise InputError("--devices picks GPUs of this machine, and --ray a cluster's. Give one of them.")

    def _check_replay(self) -> None:
        if self.overrides:
            raise InputError(
                "--space cannot be used with --replay, whose rows are the space. Drop rows instead."
            )
        if self.bitwise:
            raise InputError("--bitwise cannot be used with --replay, as a table holds times and no outputs.")
        if len(self.replay) != len(self.argument_lists):
            raise InputError(
                "a table records one shape. Give one --replay for each distinct --args, in order."
            )

    def scripts(self) -> "list[Script]":
        """Return the script with each list of arguments. Raise InputError if the script cannot be read."""
        from collectors.capture.find_script import find_script
        from collectors.records.script import Script

        if isinstance(self.script, Script):
            return [self.script]
        return [find_script(self.script, arguments, self.seed) for arguments in self.argument_lists]

    @property
    def tables(self) -> dict[tuple[str, ...], Path]:
        """The table to replay for each list of arguments. Empty unless this is a replay."""
        return dict(zip(self.argument_lists, self.replay, strict=False))

    @property
    def method(self) -> str:
        """The timing method, or `power` for energy, as devices and the store name it."""
        if self.objective == "energy":
            return "power"
        return self.timing or "cold"

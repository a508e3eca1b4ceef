"""What a user asks of `tuner run`."""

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
    script: "Path | Script"
    argument_lists: tuple[tuple[str, ...], ...] = ((),)
    ranged: bool = False
    """Whether the lists sample ranges, so that each kernel's shapes share one budget."""
    missed: "tuple[CallStats, ...]" = ()
    """If there are any, only these calls are tuned."""
    kernel: str | None = None
    seed: int = 0

    # The space, and what to find in it.
    overrides: Mapping[str, Sequence[str]] = field(default_factory=dict)
    constraints: tuple[str, ...] = ()
    objective: str = "time"
    timing: str | None = None
    cover_pct: float | None = None
    bitwise: bool = False
    """Whether a winner must give the bits of the script's own configuration."""

    # What to spend.
    budget: int = 50
    total_budget: int | None = None
    time_limit_s: float = math.inf

    # Where times and forecasts come from.
    gpu: str | None = None
    devices: tuple[int, ...] = ()
    ray: str | None = None
    replay: tuple[Path, ...] = ()
    """A table for each list of arguments."""
    model: str | None = None
    earlier: tuple[Path, ...] = ()
    llm: LlmSettings | None = None

    def __post_init__(self) -> None:
        if self.replay and self.overrides:
            raise InputError(
                "--space cannot be used with --replay, whose rows are the space. Drop rows instead."
            )
        if self.replay and self.bitwise:
            raise InputError("--bitwise cannot be used with --replay, as a table holds times and no outputs.")
        if self.replay and self.ranged:
            raise InputError(
                "--range chooses its own shapes, and a table records one. Use --args with --replay."
            )
        if self.replay and len(self.replay) != len(self.argument_lists):
            raise InputError(
                "a table records one shape. Give one --replay for each distinct --args, in order."
            )
        if self.objective == "energy" and self.timing not in (None, "graph"):
            raise InputError("energy is measured on a graph that runs without a pause. Drop --timing.")
        if self.devices and self.ray:
            raise InputError("--devices picks GPUs of this machine, and --ray a cluster's. Give one of them.")

    def scripts(self) -> "list[Script]":
        """One for each list of arguments. Raises InputError if the script cannot be read."""
        from collectors.capture.find_script import find_script
        from collectors.records.script import Script

        if isinstance(self.script, Script):
            return [self.script]
        return [find_script(self.script, arguments, self.seed) for arguments in self.argument_lists]

    @property
    def tables(self) -> dict[tuple[str, ...], Path]:
        return dict(zip(self.argument_lists, self.replay, strict=False))

    @property
    def method(self) -> str:
        """The timing method, or `power` for energy, as devices and the store name it."""
        return "power" if self.objective == "energy" else self.timing or "cold"

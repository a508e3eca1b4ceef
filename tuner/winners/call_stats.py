"""The record of how often a program made one call of a kernel, and which configuration the call got.

`tuner exec` counts these as the program runs. `--stats` prints them, and `--save-misses` stores those for
which nothing had been tuned. They are stored as JSON under these field names, so a name must not change.
"""

from dataclasses import dataclass, field

from collectors.records.config import Config
from collectors.records.served import Source
from collectors.records.sizes import Sizes


@dataclass(slots=True)
class CallStats:
    """A distinct call, with its count."""

    kernel: str
    source: Source
    """Where its configuration came from: the `exact` call's tuning, a `rule` over sizes, or the `script`."""
    reason: str
    """Why it came from there, in words."""
    family: str = ""
    """A digest that is the same for calls that differ only in their sizes."""
    sizes: Sizes = field(default_factory=dict)
    calls: int = 0
    arguments: tuple[str, ...] = ()
    """The command-line arguments of the script that made the call, with which it can be made again."""
    config: Config | None = None
    """The tuned configuration that was launched, or None if the script's own was."""

    @property
    def identity(self) -> tuple[object, ...]:
        """A key that is equal for the records whose counts are to be added up."""
        return self.kernel, self.source, self.family, *self.sizes.items()

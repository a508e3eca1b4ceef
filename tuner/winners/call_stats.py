"""How often a program made one call, and how that call was served."""

from dataclasses import dataclass, field

from collectors.records.config import Config
from collectors.records.served import Source
from collectors.records.sizes import Sizes


@dataclass(slots=True)
class CallStats:
    kernel: str
    source: Source
    reason: str
    family: str = ""
    sizes: Sizes = field(default_factory=dict)
    calls: int = 0
    arguments: tuple[str, ...] = ()
    """Those of the script that made it."""
    config: Config | None = None
    """What was served."""

    @property
    def identity(self) -> tuple[object, ...]:
        return self.kernel, self.source, self.family, *self.sizes.items()

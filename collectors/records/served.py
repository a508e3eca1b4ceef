"""The question and the answer of serving: which call is being made, and what is to be launched for it."""

from dataclasses import dataclass, field
from typing import Literal

from collectors.records.config import Config
from collectors.records.passed_constants import PassedConstants
from collectors.records.sizes import GridTerm, Scaling, Sizes

Source = Literal["exact", "rule", "script"]
"""Where a configuration comes from: the winner of this very call, a rule over sizes, or the script."""


@dataclass(frozen=True)
class CallIdentity:
    """All that the choice of a configuration depends on. A live call and a captured launch each give one."""

    kernel: str
    call_digest: str
    family: str
    """A digest that is the same for calls that differ only in their sizes."""
    sizes: Sizes = field(default_factory=dict)
    rule_inputs: Sizes = field(default_factory=dict)
    """The sizes, and whatever else a rule may read."""
    obstacle: str = ""
    """Why nothing can be served to this call, if so."""
    passed_constants: PassedConstants = field(default_factory=PassedConstants)


@dataclass(frozen=True)
class SizeLimit:
    """The values that one size can have in a call that is served: any of `values`, or any in `span`."""

    values: frozenset[int] = frozenset()
    span: range = range(0)

    def allows(self, size: int) -> bool:
        return size in self.values or size in self.span

    def joined(self, other: "SizeLimit") -> "SizeLimit":
        """Return a limit that allows all that either of two allows."""
        span = self.span or other.span
        if self.span and other.span:
            span = range(min(self.span.start, other.span.start), max(self.span.stop, other.span.stop))
        return SizeLimit(self.values | other.values, span)


@dataclass(frozen=True)
class Served:
    """The choice for one call."""

    source: Source
    reason: str
    config: Config | None = None
    """None if the script's choice is to run."""
    baseline_config: Config | None = None
    """The listed configuration that the script would have chosen."""
    grid_terms: tuple[GridTerm, ...] = ()
    scalings: tuple[Scaling, ...] = ()
    """With `grid_terms`, how the launch's grid must follow the configuration."""
    transformations: Config = field(default_factory=dict)
    """The changes to the kernel's code."""
    transformed_grid: tuple[int, ...] = ()
    """If those are proved for one grid only, that grid."""

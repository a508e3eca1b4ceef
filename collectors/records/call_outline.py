"""What exported code must test of a call, beside its sizes, before it uses a tuned configuration."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from collectors.records.config import Setting


@dataclass(frozen=True)
class InductorEntry:
    """The place of one of Inductor's kernels in the table from which Inductor reads configurations."""

    key: str = ""
    block_limits: Mapping[str, int] = field(default_factory=dict)
    """For each block size of an entry, the largest value for which Inductor has written the kernel."""
    has_fixed_sizes: bool = False
    """Whether the kernel's source fixes its sizes, so that the key stands for calls of one size only."""
    obstacle: str = ""
    """Why no entry may be made for the kernel, if so."""


@dataclass(frozen=True)
class CallOutline:
    """The arguments of a tuned call, by the names of the kernel's or the host function's parameters."""

    dtypes: Mapping[str, str] = field(default_factory=dict)
    """The dtype of each tensor."""
    contiguous: tuple[str, ...] = ()
    """The tensors whose strides are not among the call's sizes."""
    values: Mapping[str, Setting | None] = field(default_factory=dict)
    """The constants and flags that the caller passes, and the arguments that are None."""
    spelt: Mapping[str, str] = field(default_factory=dict)
    """Arguments that their `str` identifies, such as `tl.float16`."""
    overlaps: tuple[tuple[str, str, int], ...] = ()
    """Pairs of tensors in one storage, with the bytes from the first's start to the second's."""
    untestable: tuple[str, ...] = ()
    """Arguments for which no plain test can be written, such as descriptors and functions."""
    has_hooks: bool = False
    """Whether its autotuner does more than pass a configuration's numbers, so that it cannot be bypassed."""
    is_pruned: bool = False
    """Whether its autotuner has an `early_config_prune`."""
    computed: tuple[str, ...] = ()
    """The values that `triton.heuristics` sets, whatever the caller passes."""
    inductor: InductorEntry | None = None
    """None unless the kernel is launched by Inductor."""
    code_digest: str = ""
    """The digest by which an exported module knows the kernel's code. Empty if no module can guard it."""

    def names(self) -> list[str]:
        """Return all the words that end up in exported code."""
        overlapping = [name for first, second, _ in self.overlaps for name in (first, second)]
        return [
            *self.dtypes,
            *self.dtypes.values(),
            *self.contiguous,
            *self.values,
            *self.spelt,
            *overlapping,
        ]

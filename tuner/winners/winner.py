"""A winner: a configuration that was measured and checked, with the call that it is for.

Winners are stored and exported as JSON under these field names, so a name must not change.
"""

import json
import re
from dataclasses import dataclass, field, replace
from typing import Annotated

from msgspec import Meta, convert

from collectors.records.call_outline import CallOutline
from collectors.records.config import Config
from collectors.records.launch import TensorShapes
from collectors.records.marks import MarkedFunction
from collectors.records.sizes import GridTerm, Scaling, Sizes

KEY_VERSION = 2
"""The version of `CallKey`. A winner with an earlier one can be shown and exported, but matches no call."""
CHECK_VERSION = 1
"""Rises when the check of results becomes stricter. Results from an earlier check are not served."""
_Positive = Annotated[float, Meta(gt=0)]


@dataclass(frozen=True)
class Winner:
    """The best configuration that a search found for one distinct call, on one GPU."""

    kernel: str
    site: str
    """The call digest: see `CallKey.digest`."""
    signature: str
    """The dtypes and the shapes of the call's tensors, for people to read."""
    scalars: str
    gpu: str
    """The name of the GPU's spec."""
    device_name: str
    """The GPU's name as its driver gives it. Empty for a replay, whose winner is never served."""
    triton_version: str
    timing: str
    config: Config
    time_us: _Positive
    baseline_us: _Positive | None
    constants: Config
    """All the kernel's constants, as the script launched it."""
    source: str
    """Where the kernel is defined, as `file:line`."""
    source_digest: str
    """A digest of that whole file."""
    baseline_config: Config | None = None
    tensors: TensorShapes = ()
    key_version: int = 1
    family: str = ""
    """A digest that is the same for calls that differ only in their sizes."""
    sizes: Sizes = field(default_factory=dict)
    """All that a rule may read of the call, so that a later run can join it to its own calls in a rule."""
    grid_terms: tuple[GridTerm, ...] = ()
    scalings: tuple[Scaling, ...] = ()
    """With `grid_terms`, how the launch's grid must follow the configuration."""
    marked: MarkedFunction | None = None
    outline: CallOutline | None = None
    check_version: int = 0
    bitwise: bool = False
    """Whether it gives the bits of the script's own configuration."""
    max_ranks: int = 0
    """If not 0, the ranks of a larger job would not all be served this configuration."""

    @staticmethod
    def from_json(value: object) -> "Winner":
        """Read a winner of any release. Raises ValueError if a field is missing or of the wrong type."""
        winner = convert(value, Winner)
        if winner.key_version > 1 or winner.tensors:
            return winner
        shapes = re.findall(r"(\w+)(\[[\d, ]*\])", winner.signature)  # They were stored nowhere else.
        return replace(winner, tensors=tuple((dtype, tuple(json.loads(shape))) for dtype, shape in shapes))

    @property
    def kind(self) -> str:
        """The kind of thing that was called: see `CallKey.kind`."""
        return self.site.partition(":")[0]

    @property
    def source_file(self) -> str:
        return self.source.rpartition(":")[0]

    @property
    def is_worth_serving(self) -> bool:
        """Whether the winner beat the script's choice, or else spares an autotuner its timings."""
        return self.time_us != self.baseline_us or self.kind == "autotuner"

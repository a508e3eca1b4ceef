"""A configuration that was measured and checked, with the call that it is for."""

import json
import re
from dataclasses import dataclass, field, replace
from typing import Annotated, Any

from msgspec import Meta, convert

from collectors.records.call_outline import CallOutline
from collectors.records.config import Config
from collectors.records.launch import TensorShapes
from collectors.records.marks import MarkedFunction
from collectors.records.sizes import GridTerm, Sizes

KEY_VERSION = 2
CHECK_VERSION = 1
"""Rises when the check of results becomes stricter. Those from an earlier check are not served."""
_Positive = Annotated[float, Meta(gt=0)]


@dataclass(frozen=True)
class Winner:
    kernel: str
    site: str
    """The digest of the call's `CallKey`. With a `key_version` of 1, it matches no call."""
    signature: str
    scalars: str
    gpu: str
    device_name: str
    """As the driver gives it. Empty for a replay, whose winner was not checked here and is never served."""
    triton_version: str
    timing: str
    config: Config
    time_us: _Positive
    baseline_us: _Positive | None
    constants: Config
    """All of the kernel's, as the script launched it."""
    source: str
    """`file:line`."""
    source_digest: str
    """Of that whole file."""
    baseline_config: Config | None = None
    tensors: TensorShapes = ()
    key_version: int = 1
    family: str = ""
    sizes: Sizes = field(default_factory=dict)
    """Its `rule_inputs`. With `family`, what a later run needs to join this call to its own in a rule."""
    grid_terms: tuple[GridTerm, ...] = ()
    marked: MarkedFunction | None = None
    outline: CallOutline | None = None
    check_version: int = 0
    bitwise: bool = False
    """Whether it gives the bits of the script's own configuration."""
    max_ranks: int = 0
    """If not 0, the ranks of a larger job would not all be served this configuration."""

    @staticmethod
    def from_json(value: Any) -> "Winner":
        """Raises ValueError if a field is missing or of the wrong type."""
        winner = convert(value, Winner)
        if winner.key_version > 1 or winner.tensors:
            return winner
        shapes = re.findall(r"(\w+)(\[[\d, ]*\])", winner.signature)  # They were stored nowhere else.
        return replace(winner, tensors=tuple((dtype, tuple(json.loads(shape))) for dtype, shape in shapes))

    @property
    def kind(self) -> str:
        """See `CallKey.kind`."""
        return self.site.partition(":")[0]

    @property
    def source_file(self) -> str:
        return self.source.rpartition(":")[0]

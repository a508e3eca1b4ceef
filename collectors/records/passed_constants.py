"""The integer constants that a script passes to a kernel, some of which may be sizes in all but name.

A kernel may take a length as a `tl.constexpr`. Each length is then a family of its own, unless that constant
is counted among the sizes. It is then called a size constant, and the family that results is a joined one.
"""

from collections.abc import Collection
from dataclasses import dataclass, field
from hashlib import sha256

from collectors.records.sizes import Sizes

_DIGEST_HEX_DIGITS = 24


@dataclass(frozen=True)
class PassedConstants:
    """The integer constants of one call, and a digest of the call without their values."""

    values: Sizes = field(default_factory=dict)
    broad_family: str = ""
    """A digest that is the same for calls that differ only in their sizes and these values."""

    def joined_family(self, size_constants: Collection[str]) -> str:
        """Return the digest of the calls that differ only in their sizes and in some of the constants."""
        kind, _, digest = self.broad_family.partition(":")
        values = [(name, None if name in size_constants else value) for name, value in self.values.items()]
        text = repr([digest, sorted(values)])
        return f"{kind}:{sha256(text.encode()).hexdigest()[:_DIGEST_HEX_DIGITS]}"

    def as_sizes(self, size_constants: Collection[str]) -> dict[str, int]:
        """Return the values of some of the constants."""
        return {name: value for name, value in self.values.items() if name in size_constants}

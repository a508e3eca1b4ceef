"""Memory that is backed by real bytes, and knows which of them a kernel has touched."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from perfmodel.analysis.floats import bitcast
from perfmodel.analysis.integers import Array
from perfmodel.analysis.memory import address_of, buffer_at
from perfmodel.emulation.memory import Access, Memory
from perfmodel.ir.syntax import IRError, Type
from perfmodel.program import Pointer


class OutOfBounds(RuntimeError):
    pass


@dataclass(frozen=True)
class Region:
    """The part of a buffer that may be used."""

    name: str
    data: Any
    start_bytes: int
    touched: Any
    """A flag for each byte."""

    @staticmethod
    def of(name: str, data: Any, start_bytes: int = 0) -> "Region":
        return Region(name, data, start_bytes, np.zeros(len(data), dtype=bool))


class TensorMemory(Memory):
    def __init__(self, regions: Sequence[Region]) -> None:
        self._regions = regions

    def load(self, access: Access) -> Array:
        kind = access.kind
        data, at = self._locate(access.addresses, kind, "reads")
        values = data[at].view(f"i{kind.element_bytes}")[:, 0].astype(np.int64)
        return bitcast(values, _integer(kind), kind) if kind.is_float else values

    def store(self, access: Access, values: Array) -> None:
        kind = access.kind
        data, at = self._locate(access.addresses, kind, "writes")
        bits = bitcast(values, kind, _integer(kind)) if kind.is_float else values
        data[at] = bits.astype(f"i{kind.element_bytes}")[:, None].view(np.uint8)

    def _locate(self, addresses: Array, kind: Type, verb: str) -> tuple[Any, Array]:
        if (index := buffer_at(int(addresses[0]), self._regions)) is None:
            raise IRError("it follows a pointer out of its arguments")
        region = self._regions[index]
        at = (
            addresses[:, None]
            - address_of(Pointer(index, region.start_bytes))
            + np.arange(kind.element_bytes)
        )
        if at.min() < 0 or at.max() >= len(region.data):
            raise OutOfBounds(f"it {verb} outside `{region.name}`")
        region.touched[at] = True
        return region.data, at


def _integer(kind: Type) -> Type:
    return Type((), f"i{kind.bits}")

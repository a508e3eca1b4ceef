"""Checks a launch's arguments against the types of the kernel's parameters, which the compiler is asked for.

The compiler encodes each type as a number. The numbers are the template arguments of an empty kernel, and so
can be read from that kernel's mangled name.
"""

import re
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any

import numpy as np
import torch

from collectors.backends.cuda.call import CudaCall
from collectors.backends.cuda.rtc import CompileError, Rtc
from collectors.errors import NotCovered


class NumberKind(IntEnum):
    """The kind of number that a C++ type holds."""

    OTHER = 0
    INTEGER = 1
    FLOAT = 2


_POINTER = 1_000_000
_KIND = 100_000
"""A type's number is its size in bytes, plus multiples of these."""
_INTEGERS = ["bool", "char"] + [
    f"{sign} {name}"
    for name in ("char", "short", "int", "long", "long long")
    for sign in ("signed", "unsigned")
]
_KINDS = {
    **dict.fromkeys(_INTEGERS, NumberKind.INTEGER),
    "float": NumberKind.FLOAT,
    "double": NumberKind.FLOAT,
}
_PROBE = f"""
template <class T, class = void> struct tuner_type {{ enum {{ code = 0 }}; }};
template <class T> struct tuner_type<T, decltype(void(sizeof(T)))> {{
    enum {{ code = sizeof(T) % {_KIND} }};
}};
template <class T> struct tuner_bare {{ typedef T type; }};
template <class T> struct tuner_bare<const T> {{ typedef T type; }};
template <class T> struct tuner_bare<volatile T> {{ typedef T type; }};
template <class T> struct tuner_bare<const volatile T> {{ typedef T type; }};
template <class T> struct tuner_code {{ enum {{ code = tuner_type<T>::code }}; }};
template <class T> struct tuner_code<T*> {{
    enum {{ code = {_POINTER} + tuner_code<typename tuner_bare<T>::type>::code % {_POINTER} }};
}};
template <int I, class F> struct tuner_nth {{ enum {{ code = 0 }}; }};
template <int I, class H, class... T> struct tuner_nth<I, void (*)(H, T...)> {{
    enum {{ code = I ? (int)tuner_nth<I - 1, void (*)(T...)>::code : (int)tuner_code<H>::code }};
}};
template <int... CODES> __global__ void tuner_probe() {{}}
""" + "".join(
    f"template <> struct tuner_code<{name}> {{ enum {{ code = {kind * _KIND} + sizeof({name}) }}; }};\n"
    for name, kind in _KINDS.items()
)


@dataclass(frozen=True)
class ParameterType:
    """The type of one of a kernel's parameters."""

    is_pointer: bool
    kind: NumberKind
    size_bytes: int
    """The size of the number, or of what is pointed to. It is 0 if that is not known."""

    def __str__(self) -> str:
        nouns = {
            NumberKind.FLOAT: f"float{8 * self.size_bytes}",
            NumberKind.INTEGER: f"int{8 * self.size_bytes}",
        }
        noun = nouns.get(self.kind, f"a type of {self.size_bytes} bytes" if self.size_bytes else "anything")
        return f"a pointer to {noun}" if self.is_pointer else noun

    def takes(self, value: Any) -> bool:
        """Return whether the kernel would read a tensor, or one of numpy's numbers, as what it is."""
        if torch.is_tensor(value):
            return self.is_pointer and self._points_to(value.dtype)
        is_float = isinstance(value, np.floating)
        if self.is_pointer:
            return not is_float and bool(value == 0)
        if self.kind == NumberKind.INTEGER:
            bits = 8 * self.size_bytes
            fits = not is_float and -(2 ** (bits - 1)) <= int(value) < 2**bits
            return fits and (value >= 0 or value.itemsize >= self.size_bytes)
        return bool(value.itemsize == self.size_bytes and (is_float or self.kind == NumberKind.OTHER))

    def _points_to(self, dtype: torch.dtype) -> bool:
        """Test a tensor's dtype.

        Bytes may stand for anything, and 16-bit floats are often moved as integers.
        """
        if 1 in (dtype.itemsize, self.size_bytes):
            return self.kind != NumberKind.FLOAT or not dtype.is_floating_point
        if self.kind == NumberKind.OTHER or (
            self.kind == NumberKind.INTEGER and dtype in (torch.float16, torch.bfloat16)
        ):
            return bool(self.size_bytes % dtype.itemsize == 0)
        return bool(
            dtype.itemsize == self.size_bytes and dtype.is_floating_point == (self.kind == NumberKind.FLOAT)
        )


def check_argument_types(call: CudaCall, compiler: Rtc) -> None:
    """Raise NotCovered if the kernel would read an argument as something else than it is."""
    arguments = call.parameters
    types = _parameter_types(call, len(arguments), compiler)
    for (name, value), wanted in zip(arguments.items(), types, strict=False):
        is_known = wanted.is_pointer or wanted.size_bytes
        if is_known and not wanted.takes(value):
            dtype = str(value.dtype).removeprefix("torch.")
            given = f"an array of {dtype}" if torch.is_tensor(value) else dtype
            raise NotCovered(
                f"{name} is given as {given}, but {call.kernel.name} takes {wanted}. Correct its type."
            )


def _parameter_types(call: CudaCall, count: int, compiler: Rtc) -> list[ParameterType]:
    """Ask the compiler for the types. A source that does not compile has none: building it reports that."""
    variant = call.variant({})
    codes = ", ".join(f"tuner_nth<{index}, decltype(&{variant.name})>::code" for index in range(count))
    try:
        binary = compiler.compile(
            replace(variant, source=variant.source + _PROBE, name=f"tuner_probe<{codes}>")
        )
    except CompileError:
        return []
    return [
        ParameterType(code >= _POINTER, NumberKind(code % _POINTER // _KIND), code % _KIND)
        for code in map(int, re.findall(r"Li(\d+)E", binary.name))
    ]

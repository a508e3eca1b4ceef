"""Marks: the places where a host function sets block sizes that are to be tuned with it.

A host function is the Python function that launches a kernel. If it sizes a buffer or a grid by a block size,
that size cannot change at the launch alone. The function is then compiled anew, to ask for the value at each
mark, as if its author had written `tuner.param` there.
"""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Caller:
    """The function and the line from which a kernel is launched."""

    file: str
    function: str
    """The qualified name."""
    line: int
    takes_tensors: bool


@dataclass(frozen=True)
class Mark:
    """A place at which a function is to use a tuned value."""

    name: str
    """The name of the tuned parameter, which is that of the kernel's parameter."""
    kind: Literal["expression", "keyword", "variable"]
    """Whether the value replaces an expression, is added to a launch, or is assigned after a statement."""
    node: int
    """The index of that expression, launch or statement in `ast.walk` of the function, which is itself 0."""
    variable: str = ""
    """The variable to assign."""
    key: str = ""
    """If the variable is a dictionary, the entry to assign."""


@dataclass(frozen=True)
class MarkedFunction:
    """A host function with its marks."""

    file_name: str
    tree_digest: str
    """A digest of the file's syntax tree. With `file_name`, it finds the file wherever that is installed."""
    function: str
    """The qualified name."""
    kernel: str
    """The kernel whose block sizes are marked."""
    marks: tuple[Mark, ...]

"""A launch as a function of its own, and what a check of a rewrite finds."""

from dataclasses import dataclass
from typing import Any

from collectors.records.outcomes import Status

Span = tuple[int, int, int, int]
"""The line and the column of its start and of its end, as `ast` gives them."""


@dataclass(frozen=True)
class TensorSpec:
    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int
    storage: int
    """Tensors with the same number share memory."""
    contents: str = ""
    """For integers, the name of the script's own values in `Extraction.contents_file`."""


@dataclass(frozen=True)
class Argument:
    name: str
    tensor: TensorSpec | None = None
    dtype: str = ""
    value: Any = None
    """If it is neither a tensor nor a dtype: a plain value, or a list or dictionary of them."""


CallArguments = tuple[Argument, ...]


def describe(case: CallArguments) -> str:
    def shown(argument: Argument) -> object:
        tensor = argument.tensor
        return f"{tensor.dtype}{list(tensor.shape)}" if tensor else argument.dtype or argument.value

    return ", ".join(f"{argument.name}={shown(argument)}" for argument in case)


@dataclass(frozen=True)
class Extraction:
    kernel: str
    function: str
    source: str
    """A whole module: the kernel, what it needs, and `function`, which launches it as the script does."""
    cases: tuple[CallArguments, ...]
    """The script's own calls. The first is the one to time."""
    file: str
    statement: Span
    call: str
    """What replaces that statement of that file."""
    moved: tuple[str, ...]
    """The variables that `function` now sets for itself."""
    script: str
    import_folder: str
    contents_file: str
    imported: tuple[str, ...] = ()
    """The packages and the lone modules that the script imported from outside Python's own folders."""


@dataclass(frozen=True)
class RewriteVerdict:
    status: Status = Status.OK
    detail: str = ""
    cases: int = 0
    """The number of shapes on which it was checked."""
    variant: int = 0
    """Of several files, the fastest that is right."""
    time_us: float | None = None
    original_us: float | None = None
    """Timed in turn with it."""

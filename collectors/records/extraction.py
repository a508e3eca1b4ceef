"""The records of `tuner optimize` that pass between processes.

That command lifts one kernel launch out of a script, as a module with a function that makes the launch. This
is the `Extraction`. A rewrite is another version of that module, which is checked against it on "cases".
A case is one set of arguments for the function, described without the tensors' contents.
"""

from dataclasses import dataclass
from typing import Any

from collectors.records.outcomes import Status

Span = tuple[int, int, int, int]
"""The line and the column at which a statement starts, and those at which it ends, as `ast` gives them."""


@dataclass(frozen=True)
class TensorSpec:
    """The layout of a tensor, from which a like one can be allocated."""

    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int
    """The number of elements in its storage before its first."""
    storage: int
    """Tensors with the same number share memory."""
    contents: str = ""
    """For integers, the name under which the script's values are saved in `Extraction.contents_file`."""


@dataclass(frozen=True)
class Argument:
    """An argument of the launching function: a tensor, a dtype or a plain value."""

    name: str
    tensor: TensorSpec | None = None
    dtype: str = ""
    """The name of the dtype, if the argument is itself one."""
    value: Any = None
    """If it is neither a tensor nor a dtype: a number, string or None, or a list or dictionary of them."""


CallArguments = tuple[Argument, ...]
"""A case: all the arguments of one call, in order."""


def describe(case: CallArguments) -> str:
    """Return a case as text, such as `x=float32[64, 128], n=128`."""
    parts = []
    for argument in case:
        if tensor := argument.tensor:
            parts.append(f"{argument.name}={tensor.dtype}{list(tensor.shape)}")
        else:
            parts.append(f"{argument.name}={argument.dtype or argument.value}")
    return ", ".join(parts)


def tensor_specs(case: CallArguments) -> list[TensorSpec]:
    """Return the tensors among a case's arguments, in order."""
    return [argument.tensor for argument in case if argument.tensor]


@dataclass(frozen=True)
class Extraction:
    """A launch as a module that stands alone, with what is needed to put a rewrite back in its place."""

    kernel: str
    function: str
    """The name of the new function, which launches the kernel as the script does."""
    source: str
    """The whole module: the kernel, all that it needs, and `function`."""
    cases: tuple[CallArguments, ...]
    """The script's own calls. The first is the one to time."""
    file: str
    """The user's file that makes the launch."""
    statement: Span
    """Where the launch is in `file`."""
    call: str
    """The call of `function` that replaces that statement in a patch."""
    moved: tuple[str, ...]
    """The variables that `function` now sets for itself."""
    script: str
    """The path of the script that was run."""
    import_folder: str
    """The folder that the script had first on its module path."""
    contents_file: str
    """The path of an `.npz` file with the values of the script's integer tensors."""
    imported: tuple[str, ...] = ()
    """The paths of the packages and lone modules that the script imported from outside Python's folders."""


@dataclass(frozen=True)
class RewriteVerdict:
    """The outcome of checking a rewrite on the CPU, or of checking and timing it on the GPU."""

    status: Status = Status.OK
    detail: str = ""
    """What went wrong, if anything did."""
    cases: int = 0
    """The number of cases on which the rewrite was checked."""
    variant: int = 0
    """If the rewrite came in several configurations, the index of the fastest that is right."""
    time_us: float | None = None
    original_us: float | None = None
    """The time of the original, which was measured in turns with the rewrite."""

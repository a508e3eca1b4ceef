"""The file that `tuner check --save` writes and `--baseline` reads.

It holds a *snapshot* of each launch on each GPU: its forecast, its resources and its source. A snapshot also
keeps what the model read, so that whichever model judges an edit can forecast both versions.

The records are stored as JSON under their field names, so a name must not change.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from msgspec import convert

from collectors.dataset.rows import without_source_folders
from collectors.errors import InputError
from collectors.io.atomic_write import write_atomically
from collectors.io.json_text import describe_fault, to_json
from collectors.io.text import read_text
from collectors.records.config import Config
from collectors.records.launch import TensorShapes, format_shapes
from collectors.records.outcomes import Status
from perfmodel.program import CompilerFacts, Options
from perfmodel.workload import Workload

FORMAT = 1
KIND = "tuner check baseline"
"""Tells a baseline from our other JSON files, which also have a `format`."""
MAX_FILE_BYTES = 512 * 2**20
SAVE_AGAIN = "Save it again with `tuner check --save`."


@dataclass(frozen=True)
class SourceLine:
    """A line of a kernel, or of a function that it calls."""

    place: str
    """`file:line`, with the file relative to the working folder."""
    text: str
    cost_share: float = 0.0
    """The line's share of the launch's work."""


@dataclass(frozen=True)
class CompiledConfig:
    """The outcome of compiling one of the configurations that the script lists."""

    config: Config
    status: Status
    detail: str = ""
    binary_digest: str = ""
    """A digest of the machine code and the grid."""


@dataclass(frozen=True)
class ExpectedPick:
    """The configuration that a launch is expected to run: of several, the one forecast to be fastest."""

    config: Config
    time_us: float | None
    low_us: float | None
    high_us: float | None
    """The forecast when it was saved, for people to read. A comparison forecasts it again."""
    facts: CompilerFacts | None
    options: Options | None
    workload: Workload | None
    """None if the model cannot follow the kernel."""

    @property
    def spill_bytes(self) -> int:
        return self.facts.spill_bytes if self.facts else 0


@dataclass(frozen=True)
class Snapshot:
    """All that is compared of one launch on one GPU."""

    kernel: str
    call_digest: str
    arguments_digest: str
    """A digest of the call without the kernel's code."""
    tensors: TensorShapes
    scalars: str
    test: str
    """The first test that makes the launch. Empty outside pytest."""
    configs: tuple[CompiledConfig, ...]
    pick: ExpectedPick | None
    """None if no configuration compiles and fits."""
    definition: SourceLine
    caller: SourceLine | None
    """The line that makes the launch."""
    lines: tuple[SourceLine, ...]

    @property
    def signature(self) -> str:
        return format_shapes(self.tensors)


@dataclass(frozen=True)
class Baseline:
    """The snapshots of one run of a script, in the order of their launches, by the GPU's name."""

    tuner_version: str
    triton_version: str
    only_kernel: str | None
    """The value of `--kernel`."""
    gpus: Mapping[str, tuple[Snapshot, ...]]


def save_baseline(path: Path, baseline: Baseline) -> None:
    """Write a baseline, either whole or not at all."""
    text = to_json({"kind": KIND, "format": FORMAT, **vars(baseline)}, separators=(",", ":"))
    write_atomically(path, f"{without_source_folders(text)}\n".encode(), "Choose another --save.")


def read_baseline(path: Path) -> Baseline:
    """Read a baseline. Raises InputError if it is missing, damaged, of another kind or too new."""
    if not path.exists():
        raise InputError(f"the baseline {path} does not exist. Write it with `tuner check --save`.")
    text = read_text(path, "baseline", MAX_FILE_BYTES, cure="Save a baseline for each part of the tests.")
    try:
        document = json.loads(text)
        is_baseline = isinstance(document, dict) and document.get("kind") == KIND
        if is_baseline and document["format"] <= FORMAT:
            return convert(document, Baseline)
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise InputError(
            f"{path} is damaged, or is no baseline: {describe_fault(error)}. {SAVE_AGAIN}"
        ) from None
    if is_baseline:
        raise InputError(f"{path} comes from a newer tuner. Upgrade, or save it again with this one.")
    raise InputError(f"{path} is JSON, but no baseline. Give a file that `tuner check --save` wrote.")

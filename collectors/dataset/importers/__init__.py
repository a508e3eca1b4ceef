"""Other tools' measurements as dataset rows. A file's format is recognised by its contents."""

import json
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from collectors.dataset.importers import dejavu, kernel_tuner, pipeweave
from collectors.dataset.rows import Row
from collectors.errors import InputError
from collectors.io.text import read_text
from hardware_specs import SpecError, load_gpu

MAX_BYTES = 512 * 2**20
FORMATS = "Kernel Tuner caches, T4 results, triton-dejavu caches and PipeWeave's MoE tables"

_JSON_READERS = {
    "tune_params_keys": kernel_tuner.read_cache,
    "results": kernel_tuner.read_t4,
    "timings": dejavu.read,
}
"""The reader of each JSON format, by a top-level key that only that format has."""


def import_file(path: Path, gpu: str | None = None) -> list[Row]:
    """Read one file's rows, or raise InputError. `gpu` overrides what the file or its path says."""
    text = read_text(path, "file", MAX_BYTES).strip()
    rows = _read_json(path, text) if text.startswith("{") else pipeweave.read(path)
    if not rows:
        raise InputError(f"{path} holds no results.")
    name = _short_name(gpu or rows[0].gpu) or gpu or rows[0].gpu or _gpu_in_path(path, rows[0].source)
    return [replace(row, gpu=name) for row in rows]


def _read_json(path: Path, text: str) -> list[Row]:
    document = _parse(path, text)
    read = next((read for key, read in _JSON_READERS.items() if key in document), None)
    if read is None:
        raise InputError(f"{path} is in no known format. tuner imports {FORMATS}.")
    try:
        return read(document, path.name.partition(".")[0])
    except (LookupError, TypeError, ValueError, AttributeError, SyntaxError, ArithmeticError) as error:
        raise InputError(f"{path} has a malformed entry ({error!r:.100}). Export it again.") from error


def _parse(path: Path, text: str) -> Any:
    # Kernel Tuner closes its cache only when a run ends, and adds to it until then.
    for candidate in (text, f"{text.removesuffix(',')}}}}}"):
        try:
            return json.loads(candidate)
        except (ValueError, RecursionError):
            continue
    raise InputError(f"{path} is not valid JSON. If it was cut off, delete its last line.")


def _short_name(name: str) -> str | None:
    try:
        return load_gpu(pipeweave.GPU_NAMES.get(name, name)).name if name.strip() else None
    except SpecError:
        return None


def _gpu_in_path(path: Path, source: str) -> str:
    stem = path.name.partition(".")[0]
    for words in (stem, path.resolve().parent.name, *re.split(r"[_\s]", stem)):
        if words.lower() != source and (name := _short_name(words)):  # T4 is a format and a GPU.
            return name
    raise InputError(f"{path} does not say which GPU it was measured on. Name it with --gpu.")

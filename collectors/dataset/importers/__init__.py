"""Converts other tools' files of kernel timings into the rows of our dataset, for `tuner import`.

A file's format is recognised by its contents: a JSON document by one of its top-level keys, and any other
text is taken for one of PipeWeave's CSV tables. Each format has its reader in a module of this package.
Most formats do not name the GPU, so it is looked for in the file's path.
"""

import json
import re
from dataclasses import replace
from pathlib import Path

from collectors.dataset.importers import dejavu, kernel_tuner, pipeweave
from collectors.dataset.rows import DatasetRow
from collectors.errors import InputError
from collectors.io.json_text import JsonValue
from collectors.io.text import read_text
from hardware_specs import SpecError, load_gpu

MAX_BYTES = 512 * 2**20
FORMATS = "Kernel Tuner caches, T4 results, triton-dejavu caches and PipeWeave's MoE tables"


def import_file(path: Path, gpu: str | None = None) -> list[DatasetRow]:
    """Read one file's rows, or raise InputError. `gpu` overrides what the file or its path says."""
    text = read_text(path, "file", MAX_BYTES).strip()
    rows = _read_json(path, text) if text.startswith("{") else pipeweave.read(path)
    if not rows:
        raise InputError(f"{path} holds no results.")
    if stated_gpu := gpu or rows[0].gpu:
        gpu_name = _spec_name(stated_gpu) or stated_gpu
    else:
        gpu_name = _gpu_in_path(path, format_name=rows[0].source)
    return [replace(row, gpu=gpu_name) for row in rows]


def _read_json(path: Path, text: str) -> list[DatasetRow]:
    """Pass a document to the reader of its format, which is known by a key that only that format has."""
    document = _parse_json(path, text)
    try:
        if "tune_params_keys" in document:
            return kernel_tuner.read_cache(document, _stem(path))
        if "results" in document:
            return kernel_tuner.read_t4(document, _stem(path))
        if "timings" in document:
            return dejavu.read(document)
    except (LookupError, TypeError, ValueError, AttributeError, SyntaxError, ArithmeticError) as error:
        raise InputError(f"{path} has a malformed entry ({error!r:.100}). Export it again.") from error
    raise InputError(f"{path} is in no known format. tuner imports {FORMATS}.")


def _parse_json(path: Path, text: str) -> JsonValue:
    """Parse JSON, also if it lacks the two closing braces that Kernel Tuner writes only when a run ends."""
    closed_text = text.removesuffix(",") + "}}"
    for attempt in (text, closed_text):
        try:
            return json.loads(attempt)
        except (ValueError, RecursionError):
            continue
    raise InputError(f"{path} is not valid JSON. If it was cut off, delete its last line.")


def _stem(path: Path) -> str:
    """Return a file's name without any of its suffixes, such as `.json.gz`."""
    return path.name.partition(".")[0]


def _spec_name(gpu_name: str) -> str | None:
    """Return our short name for a GPU, such as `H100`, or None if we have no spec of that name."""
    if not gpu_name.strip():
        return None
    try:
        return load_gpu(pipeweave.GPU_NAMES.get(gpu_name, gpu_name)).name
    except SpecError:
        return None


def _gpu_in_path(path: Path, format_name: str) -> str:
    """Return the GPU that is named by the file's stem, by its folder, or by one word of its stem."""
    stem = _stem(path)
    folder_name = path.resolve().parent.name
    for text in (stem, folder_name, *re.split(r"[_\s]", stem)):
        if text.lower() == format_name:  # T4 is the name of a format, and of a GPU.
            continue
        if gpu_name := _spec_name(text):
            return gpu_name
    raise InputError(f"{path} does not say which GPU it was measured on. Name it with --gpu.")

"""Loads a saved call of the user's function, which child processes run in place of a script.

`call_pickling.py` pickles the call into a private folder that lasts as long as the command. It is never
stored.
"""

import json
import linecache
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from collectors.capture.gpu_allocations import mark_storage

CALL_FILE = "call.pt"
_CONTEXT_FILE = "context.json"


def save_context(folder: str, gpu_index: int) -> None:
    """Save what a child needs beside the call: the import path, the GPU, and any notebook's cells.

    Triton reads a kernel's source, and that of a cell is in no file.
    """
    entries: dict[str, Any] = linecache.cache
    # An entry is (size, time of change, lines, name), and a cell has no time.
    cells = {file: entry[2] for file, entry in entries.items() if entry[1:2] == (None,)}
    context = {"path": list(map(str, sys.path)), "cells": cells, "gpu": gpu_index}
    Path(folder, _CONTEXT_FILE).write_text(json.dumps(context))


def load_call(folder: str) -> Callable[[], Any]:
    """Load the call in a child, which sees the call's GPU as its first.

    With no GPU, all tensors count as on it.
    """
    context = json.loads(Path(folder, _CONTEXT_FILE).read_text())
    sys.path[:] = context["path"]
    for file, lines in context["cells"].items():
        linecache.cache[file] = (sum(map(len, lines)), None, lines, file)

    def place(storage: torch.UntypedStorage, location: str) -> torch.UntypedStorage:
        mark_storage(storage)
        if location == f"cuda:{context['gpu']}":
            location = "cuda:0"
        return torch.serialization.default_restore_location(storage, location)

    call: Callable[[], Any] = torch.load(Path(folder, CALL_FILE), place, weights_only=False)
    return call

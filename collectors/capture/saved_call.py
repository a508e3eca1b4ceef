"""A call of the user's function, which child processes run in place of a script.

It is pickled into a private folder that lasts as long as the command. Nothing of it is stored.
"""

import json
import linecache
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from collectors.capture.gpu_allocations import mark_storage

CALL_FILE, _CONTEXT_FILE = "call.pt", "context.json"


def save_context(folder: str, gpu_index: int) -> None:
    """Triton reads a kernel's source, and that of a notebook's cell is in no file."""
    entries: dict[str, Any] = linecache.cache
    cells = {file: entry[2] for file, entry in entries.items() if entry[1:2] == (None,)}
    context = {"path": list(map(str, sys.path)), "cells": cells, "gpu": gpu_index}
    Path(folder, _CONTEXT_FILE).write_text(json.dumps(context))


def load_call(folder: str) -> Callable[[], Any]:
    """In a child, which sees the call's GPU as its first. With no GPU, every tensor counts as being on it."""
    context = json.loads(Path(folder, _CONTEXT_FILE).read_text())
    sys.path[:] = context["path"]
    for file, lines in context["cells"].items():
        linecache.cache[file] = (sum(map(len, lines)), None, lines, file)

    def place(storage: Any, location: str) -> Any:
        mark_storage(storage)
        location = "cuda:0" if location == f"cuda:{context['gpu']}" else location
        return torch.serialization.default_restore_location(storage, location)

    call: Callable[[], Any] = torch.load(Path(folder, CALL_FILE), place, weights_only=False)
    return call

"""`tuner exec` puts this on the path of every Python process below it. It acts once Triton is imported."""

import importlib
import importlib.machinery
import importlib.util
import json
import os
import sys
from typing import Any

_OURS = ("collectors", "hardware_specs", "perfmodel", "surrogate", "tuner")


def _take_modules() -> dict[str, Any]:
    return {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] in _OURS}


def _apply(root: str, **settings: Any) -> None:
    """The user may have modules of the same names, and keeps them."""
    theirs = _take_modules()
    sys.path.insert(0, root)
    try:
        importlib.import_module("tuner.serving.apply").apply_for_exec(**settings)
    finally:
        sys.path.remove(root)
        _take_modules()
        sys.modules.update(theirs)


class _AfterTriton:
    """Only looking for Triton, as libraries do, leaves this in place."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        others = (
            finder.find_spec(name, path)
            for finder in sys.meta_path
            if finder is not self and hasattr(finder, "find_spec")
        )
        spec: Any = next(filter(None, others), None) if name == "triton" else None
        if spec and spec.loader:
            load = spec.loader.exec_module

            def load_and_apply(module: Any) -> None:
                load(module)
                _apply(**json.loads(os.environ["TUNER_EXEC"]))

            spec.loader.exec_module = load_and_apply
        return spec


def _run_the_hidden_one() -> None:
    others = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
    if (spec := importlib.machinery.PathFinder.find_spec("sitecustomize", others)) and spec.loader:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


if __name__ == "sitecustomize" and "TUNER_EXEC" in os.environ:
    sys.meta_path.insert(0, _AfterTriton())
    _run_the_hidden_one()

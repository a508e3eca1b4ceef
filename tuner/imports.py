"""Imports our packages in a user's process, where modules of the same names may be theirs."""

import sys
from collections.abc import Collection
from importlib import import_module
from importlib.machinery import PathFinder
from itertools import takewhile
from pathlib import Path
from types import ModuleType

ROOT = Path(__file__).resolve().parents[1]
SIBLINGS = ("collectors", "hardware_specs", "perfmodel", "surrogate")

_set_aside: dict[str, ModuleType] = {}
"""Our modules whose names belong to the user between our imports."""


def import_ours(name: str) -> ModuleType:
    """The user's own `collectors` stays theirs, whether they import it before this or after."""
    contested = [sibling for sibling in SIBLINGS if _is_theirs(sibling)]
    if not contested:
        return import_module(name)
    theirs = _take(contested)
    sys.modules.update(_set_aside)
    try:
        claim_siblings()
        return import_module(name)
    finally:
        _set_aside.update(_take(contested))
        sys.modules.update(theirs)


def claim_siblings() -> None:
    """From now on, their modules are found in our folders, whatever is on the path."""
    sys.path.insert(0, str(ROOT))
    try:
        for name in SIBLINGS:
            import_module(name)
    finally:
        del sys.path[0]


def _is_theirs(name: str) -> bool:
    if name in sys.modules:
        return Path(next(iter(getattr(sys.modules[name], "__path__", ())), "")).resolve() != ROOT / name
    ahead = takewhile(lambda folder: Path(folder).resolve() != ROOT, sys.path)
    return name in _set_aside or PathFinder.find_spec(name, list(ahead)) is not None


def _take(packages: Collection[str]) -> dict[str, ModuleType]:
    return {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] in packages}

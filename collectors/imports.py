"""Everything that deals with Python's imports in a process that we share with a user's program.

A user may have modules named like our packages: `collectors`, `tuner` and so on. Theirs must win in their
code, and ours in ours. So our modules are taken out of `sys.modules` before their code runs, and are put back
only for the length of one of our imports. Code behind that must import our modules at the top of its file.

This file uses only the standard library. Whoever cannot yet trust the name `collectors` loads it by its path.
As a script, it runs `main(ARGUMENT)` of one of our modules: `python -P imports.py MODULE ARGUMENT`.
"""

import os
import sys
from collections.abc import Callable, Collection, Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from itertools import takewhile
from types import ModuleType

ROOT = os.path.dirname(os.path.dirname(os.path.realpath(__file__)))
"""The folder that holds our packages."""
OUR_PACKAGES = ("collectors", "hardware_specs", "perfmodel", "surrogate", "tuner")

_set_aside: dict[str, ModuleType] = {}
"""Our modules whose names belong to the user between our imports."""


def child_command(module: str, argument: str) -> list[str]:
    """Return the command that runs `main(argument)` of one of our modules, with a clean `sys.path`."""
    return [sys.executable, "-u", "-P", os.path.realpath(__file__), module, argument]


def claim_our_packages() -> None:
    """Have the modules of our packages found in our folders from now on, whatever is on the path."""
    sys.path.insert(0, ROOT)
    try:
        for package in OUR_PACKAGES:
            import_module(package)
    finally:
        del sys.path[0]


def release_our_names() -> None:
    """Forget our modules, which are all imported by now, so that a script's own can take their names."""
    _take_modules(OUR_PACKAGES)


def import_ours(name: str) -> ModuleType:
    """Import one of our modules for a program that has imported `tuner`.

    The user's own `collectors` stays theirs, whether they import it before this or after.
    """
    contested = [package for package in OUR_PACKAGES if package != "tuner" and _belongs_to_user(package)]
    return _import_in_place_of(contested, name) if contested else import_module(name)


def import_unseen(name: str) -> ModuleType:
    """Import one of our modules in a program that knows nothing of us. All our names stay free for it."""
    return _import_in_place_of(OUR_PACKAGES, name)


def _import_in_place_of(packages: Collection[str], name: str) -> ModuleType:
    users_modules = _take_modules(packages)
    sys.modules.update(_set_aside)
    try:
        claim_our_packages()
        return import_module(name)
    finally:
        _set_aside.update(_take_modules(packages))
        sys.modules.update(users_modules)


def _belongs_to_user(package: str) -> bool:
    """Return whether the program has imported its own module of this name, or would."""
    if package in sys.modules:
        first_folder = next(iter(getattr(sys.modules[package], "__path__", ())), "")
        return os.path.realpath(first_folder) != os.path.join(ROOT, package)
    ahead_of_ours = takewhile(lambda folder: os.path.realpath(folder) != ROOT, sys.path)
    return package in _set_aside or PathFinder.find_spec(package, list(ahead_of_ours)) is not None


def _take_modules(packages: Collection[str]) -> dict[str, ModuleType]:
    """Take the modules of some packages out of `sys.modules`, and return them."""
    names = [name for name in list(sys.modules) if name.partition(".")[0] in packages]
    return {name: sys.modules.pop(name) for name in names}


def when_imported(library: str, hook: Callable[[ModuleType], object]) -> None:
    """Call `hook` with a library: now if it is imported already, or else as soon as its import has run."""
    if library in sys.modules:
        hook(sys.modules[library])
    else:
        sys.meta_path.insert(0, _ImportHook(library, hook))


class _ImportHook:
    """A finder that adds a step to the loading of one library. Merely looking for it runs nothing."""

    def __init__(self, library: str, hook: Callable[[ModuleType], object]) -> None:
        self._library = library
        self._hook = hook

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != self._library:
            return None
        later_finders = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (finder.find_spec(name, path) for finder in later_finders if hasattr(finder, "find_spec"))
        spec = next(filter(None, specs), None)
        if spec and spec.loader:
            load = spec.loader.exec_module

            def load_and_hook(module: ModuleType) -> None:
                load(module)
                self._hook(module)

            spec.loader.exec_module = load_and_hook  # type: ignore[method-assign]
        return spec


if __name__ == "__main__":
    claim_our_packages()
    import_module(sys.argv[1]).main(sys.argv[2])

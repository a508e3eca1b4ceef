"""Gives this package `collectors.imports`, in a program whose own `collectors` may hide ours.

That file deals with such clashes, so it cannot be imported by name. It is loaded by its path.
"""

import os
from importlib.util import module_from_spec, spec_from_file_location
from typing import TYPE_CHECKING

__all__ = ["claim_our_packages", "import_ours"]

if TYPE_CHECKING:
    from collectors.imports import claim_our_packages, import_ours
else:
    _root = os.path.dirname(os.path.dirname(os.path.realpath(__file__)))
    _spec = spec_from_file_location("tuner_imports", os.path.join(_root, "collectors", "imports.py"))
    _imports = module_from_spec(_spec)
    _spec.loader.exec_module(_imports)
    claim_our_packages = _imports.claim_our_packages
    import_ours = _imports.import_ours

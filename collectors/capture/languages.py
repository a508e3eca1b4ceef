"""Recognises a script whose kernels are in a language that we cannot capture, by what it imports."""

import re
from pathlib import Path

from collectors.records.script import Script

_LANGUAGES = {
    "tilelang": "TileLang",
    "cutlass": "CuTe",
    "cuda.tile": "cuTile",
    "numba": "Numba",
    "pycuda": "PyCUDA",
    "taichi": "Taichi",
    "thunderkittens": "ThunderKittens",
    "tvm": "TVM",
    "warp": "Warp",
}
"""By the module that a script imports."""
_IMPORT = re.compile(rf"(?m)^\s*(?:import|from)\s+({'|'.join(map(re.escape, _LANGUAGES))})\b")


def uncovered_language(script: Script) -> str:
    """Return a sentence that names such a language in a script's own file, or nothing if it has none."""
    path = Path(script.path)
    imported = _IMPORT.search(path.read_text("utf-8-sig", "replace")) if path.is_file() else None
    if not imported:
        return ""
    return f"it uses {_LANGUAGES[imported[1]]}, whose kernels can be neither forecast nor tuned."

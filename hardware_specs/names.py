"""Matches what a user or a driver calls a GPU to the short name of a built-in GPU.

A name is first reduced to its *spelling*: lower-case letters and digits, without the vendor's words. So
"NVIDIA GeForce RTX 4090" and "rtx-4090" both become "rtx4090". Only an equal spelling is a match, because
parts with similar names differ a lot in speed.
"""

import difflib
import re
from collections.abc import Iterable, Mapping

from hardware_specs.spec import SpecError

# Words that never tell two parts apart. Suffixes such as PCIe, NVL, Ti and Laptop do, so they stay.
_VENDOR_WORDS = re.compile(r"nvidia|amd|geforce|instinct|tesla|radeon|quadro|generation|edition|\((tm|r)\)")
_MIN_LETTERS_TO_SUGGEST = 2
_MAX_SIMILAR_SPELLINGS = 6
_MAX_SUGGESTIONS = 4


def normalise(name: str) -> str:
    """Reduce a GPU's name to its spelling: the letters and digits that identify the part."""
    without_vendor = _VENDOR_WORDS.sub("", name.casefold())
    return re.sub(r"[\W_]+", "", without_vendor)


def match_name(wanted: str, aliases_by_name: Mapping[str, Iterable[str]]) -> str:
    """Return the short name of the GPU that has `wanted` as its name or as an alias.

    Raises SpecError if there is none. The message suggests near misses, but a near miss is never chosen.
    """
    names_by_spelling = {}
    for name, aliases in aliases_by_name.items():
        for alias in (name, *aliases):
            names_by_spelling[normalise(alias)] = name

    spelling = normalise(wanted)
    if spelling in names_by_spelling:
        return names_by_spelling[spelling]

    near_names = _near_names(spelling, names_by_spelling)
    suggestion = f" Near matches: {', '.join(near_names)}." if near_names else ""
    raise SpecError(
        f"Unknown GPU {wanted!r}.{suggestion} Run `tuner gpus` for the list, "
        "or give the path of a TOML spec file."
    )


def _near_names(spelling: str, names_by_spelling: Mapping[str, str]) -> list[str]:
    """Return a few short names to suggest: first those that overlap the spelling, then similar ones."""
    if len(spelling) < _MIN_LETTERS_TO_SUGGEST:
        return []
    overlapping = [known for known in names_by_spelling if spelling in known or spelling.startswith(known)]
    overlapping.sort(key=lambda known: abs(len(known) - len(spelling)))
    similar = difflib.get_close_matches(spelling, names_by_spelling, n=_MAX_SIMILAR_SPELLINGS)
    names = [names_by_spelling[known] for known in overlapping + similar]
    distinct_names = list(dict.fromkeys(names))
    return distinct_names[:_MAX_SUGGESTIONS]

"""The built-in corpus: a script for each kernel family, with the shapes and the space to sweep."""

import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path

from collectors.errors import InputError
from collectors.launch import Script, Setting

CORPUS = Path(__file__).parents[1] / "corpus"


@dataclass(frozen=True)
class Family:
    name: str
    shapes: tuple[Script, ...]
    ragged: tuple[Script, ...] = ()
    space: Mapping[str, tuple[Setting, ...]] = field(default_factory=dict)
    """Empty for a user's script, whose space is inferred."""
    requires: str | None = None

    @property
    def available(self) -> bool:
        return not self.requires or find_spec(self.requires) is not None


def corpus(names: Sequence[str] = ()) -> list[Family]:
    """The named families, or all of them."""
    tables = tomllib.loads((CORPUS / "sweeps.toml").read_text(encoding="utf-8"))
    del tables["format"]
    for name in names:
        if name not in tables:
            raise InputError(f"the corpus has no family {name!r}. It has: {', '.join(sorted(tables))}.")
    return [
        Family(
            name,
            shapes=_scripts(name, tables[name]["shapes"]),
            ragged=_scripts(name, tables[name].get("ragged", ())),
            space={parameter: tuple(values) for parameter, values in tables[name]["space"].items()},
            requires=tables[name].get("requires"),
        )
        for name in dict.fromkeys(names or tables)
    ]


def _scripts(name: str, shapes: Sequence[Sequence[int]]) -> tuple[Script, ...]:
    return tuple(Script(str(CORPUS / f"{name}.py"), tuple(map(str, shape))) for shape in shapes)

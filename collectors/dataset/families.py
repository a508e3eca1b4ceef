"""The built-in corpus: a script for each kernel family, with the shapes and the space to sweep."""

import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from collectors.errors import InputError
from collectors.records.config import Setting
from collectors.records.script import Script

CORPUS = Path(__file__).parents[1] / "corpus"
SEEDS_PER_FAMILY = 40
CONFIGS_PER_SEED = 6


@dataclass(frozen=True)
class KernelFamily:
    name: str
    shapes: tuple[Script, ...]
    ragged: tuple[Script, ...] = ()
    space: Mapping[str, tuple[Setting, ...]] = field(default_factory=dict)
    """Empty for a user's script, whose space is inferred."""
    requires: str | None = None
    max_configs: int | None = None

    @property
    def available(self) -> bool:
        return not self.requires or find_spec(self.requires) is not None


def corpus(names: Sequence[str] = ()) -> list[KernelFamily]:
    """The named families, or all of them. The name of a table with seeds stands for all its families."""
    tables = tomllib.loads((CORPUS / "sweeps.toml").read_text(encoding="utf-8"))
    del tables["format"]
    by_table = {name: _families(name, table) for name, table in tables.items()}
    by_name = {family.name: [family] for families in by_table.values() for family in families} | by_table
    for name in names:
        if name not in by_name:
            raise InputError(f"the corpus has no family {name!r}. It has: {', '.join(sorted(tables))}.")
    return list({family.name: family for name in names or tables for family in by_name[name]}.values())


def _families(name: str, table: Mapping[str, Any]) -> list[KernelFamily]:
    space = {parameter: tuple(values) for parameter, values in table["space"].items()}
    if "seeds" not in table:
        shapes, ragged = (_scripts(name, table.get(key, ())) for key in ("shapes", "ragged"))
        return [KernelFamily(name, shapes, ragged, space, table.get("requires"))]
    script, tiling = name.split("_")
    seeds = _scripts(script, [(tiling, seed) for seed in range(table["seeds"])])
    return [
        KernelFamily(
            f"{name}_{first}", seeds[first : first + SEEDS_PER_FAMILY], (), space, None, CONFIGS_PER_SEED
        )
        for first in range(0, len(seeds), SEEDS_PER_FAMILY)
    ]


def _scripts(name: str, shapes: Sequence[Sequence[int | str]]) -> tuple[Script, ...]:
    return tuple(Script(str(CORPUS / f"{name}.py"), tuple(map(str, shape))) for shape in shapes)

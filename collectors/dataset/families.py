"""Lists the corpus: the built-in kernels that `tuner collect` measures to make the training data.

The folder `collectors/corpus` has one script for each kernel. Its file `sweeps.toml` has a table for each
script, with the shapes (the script's arguments) and the space (the values of each tunable parameter) to
sweep. A script with its shapes and its space is a *family*.

A table that has `seeds`, such as `generated_2d`, stands for that many random kernels, which `generated.py`
writes from a tiling (here `2d`) and a seed. They are grouped into families named after their first seed:
`generated_2d_0`, `generated_2d_40` and so on.
"""

import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import NotRequired, TypedDict

from collectors.errors import InputError
from collectors.records.config import Setting
from collectors.records.script import Script

CORPUS = Path(__file__).parents[1] / "corpus"
SEEDS_PER_FAMILY = 40
CONFIGS_PER_SEED = 6


@dataclass(frozen=True)
class KernelFamily:
    """A script to sweep, with its shapes and its space."""

    name: str
    shapes: tuple[Script, ...]
    """The script with the arguments of each shape."""
    ragged: tuple[Script, ...] = ()
    """Further shapes, whose sizes are not multiples of the usual tiles."""
    space: Mapping[str, tuple[Setting, ...]] = field(default_factory=dict)
    """The values of each parameter. It is empty for a user's script, whose space is inferred."""
    requires: str | None = None
    """An optional package that the script imports."""
    max_configs: int | None = None
    """The most configurations to measure for each shape."""

    @property
    def available(self) -> bool:
        """Whether the optional package, if the script requires one, is installed."""
        return not self.requires or find_spec(self.requires) is not None


class _SweepTable(TypedDict):
    """A table of sweeps.toml, which says what to sweep for one script."""

    space: dict[str, list[Setting]]
    shapes: NotRequired[list[list[int | str]]]
    ragged: NotRequired[list[list[int | str]]]
    requires: NotRequired[str]
    seeds: NotRequired[int]


def corpus(names: Sequence[str] = ()) -> list[KernelFamily]:
    """Return the named families, or all if none is named. A table's name stands for all its families."""
    tables = tomllib.loads((CORPUS / "sweeps.toml").read_text(encoding="utf-8"))
    del tables["format"]
    families_by_name: dict[str, list[KernelFamily]] = {}
    for table_name, table in tables.items():
        families = _families_of_table(table_name, table)
        families_by_name.update({family.name: [family] for family in families})
        families_by_name[table_name] = families

    chosen = {}
    for name in names or tables:
        if name not in families_by_name:
            raise InputError(f"the corpus has no family {name!r}. It has: {', '.join(sorted(tables))}.")
        chosen.update({family.name: family for family in families_by_name[name]})
    return list(chosen.values())


def _families_of_table(table_name: str, table: _SweepTable) -> list[KernelFamily]:
    space = {parameter: tuple(values) for parameter, values in table["space"].items()}
    if "seeds" in table:
        return _generated_families(table_name, table["seeds"], space)
    family = KernelFamily(
        name=table_name,
        shapes=tuple(_script(table_name, shape) for shape in table.get("shapes", ())),
        ragged=tuple(_script(table_name, shape) for shape in table.get("ragged", ())),
        space=space,
        requires=table.get("requires"),
    )
    return [family]


def _generated_families(
    table_name: str, seed_count: int, space: Mapping[str, tuple[Setting, ...]]
) -> list[KernelFamily]:
    script_name, tiling = table_name.split("_")
    scripts = tuple(_script(script_name, (tiling, seed)) for seed in range(seed_count))
    return [
        KernelFamily(
            name=f"{table_name}_{first_seed}",
            shapes=scripts[first_seed : first_seed + SEEDS_PER_FAMILY],
            space=space,
            max_configs=CONFIGS_PER_SEED,
        )
        for first_seed in range(0, seed_count, SEEDS_PER_FAMILY)
    ]


def _script(name: str, arguments: Sequence[int | str]) -> Script:
    return Script(path=str(CORPUS / f"{name}.py"), arguments=tuple(map(str, arguments)))

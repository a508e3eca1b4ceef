"""A CUDA or HIP kernel's source, and what each configuration makes of it."""

import itertools
import math
import random
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from collectors.blame import foreign_code
from collectors.errors import NotCovered
from collectors.records.config import CONFIG_KEYWORDS, UNSET_OPTIONS, Config, Setting
from collectors.records.sizes import Scaling

MAX_TRIES = 100_000
IN_SCRIPT = " (source)"
"""Follows the name of a script that holds a kernel as a string. Lines are counted within that string."""


@dataclass(frozen=True)
class Variant:
    """One configuration, ready to compile and launch."""

    source: str
    name: str
    """With any template arguments."""
    options: tuple[str, ...]
    grid: tuple[int, ...]
    block: tuple[int, ...]
    shared_bytes: int = 0

    def without_grid(self) -> "Variant":
        """Return the part that is the same for launches of one binary at other sizes."""
        return replace(self, grid=())


@dataclass(frozen=True)
class SourceKernel:
    name: str
    file: str
    constants: Config
    """The values of its parameters, as the script has them."""
    variant: Callable[[Config], Variant]
    """Takes a value for each parameter. It may run the script's code, and raise anything."""
    choices: Mapping[str, tuple[Setting, ...]] = field(default_factory=dict)
    constraints: tuple[str, ...] = ()
    allows: Callable[[Config], bool] = lambda config: True
    """All its constraints, with those that are functions."""
    fault_of: Callable[[Sequence[Any]], str | None] | None = None
    """The script's own check. It takes the arguments as a launch left them, and says what is wrong."""
    verifies: bool = False
    """Whether that check takes the place of the comparison with the baseline."""
    serving_obstacle: str = "only the launches that CuPy makes are served"
    """Why no winner can be served to this launch, if so."""

    def __post_init__(self) -> None:
        if taken := [name for name in self.constants if name in (*CONFIG_KEYWORDS, *UNSET_OPTIONS)]:
            raise NotCovered(f"{self.name} has a parameter {taken[0]}, which is a Triton option. Rename it.")

    def scaled_variant(self, config: Config, scalings: Sequence[Scaling]) -> Variant:
        """Return a configuration's variant, with a launch that follows its constants as `scalings` say."""
        values = {**self.constants, **config}
        with foreign_code:
            variant = self.variant(values)
        grid = list(map(float, variant.grid))
        block = list(map(float, variant.block))
        shared_bytes = float(variant.shared_bytes)
        for scaling in scalings:
            ratio = float(values[scaling.constant]) / float(self.constants[scaling.constant])
            grid = [size * ratio**power for size, power in zip(grid, scaling.grid, strict=True)]
            block = [size * ratio**power for size, power in zip(block, scaling.block, strict=True)]
            shared_bytes *= ratio**scaling.shared
        return replace(
            variant,
            grid=tuple(map(_rounded_up, grid)),
            block=tuple(map(_rounded_up, block)),
            shared_bytes=_rounded_up(shared_bytes),
        )


def _rounded_up(size: float) -> int:
    """Round up, but not for a float's rounding error."""
    return math.ceil(size - 1e-6)


def first_allowed(
    choices: Mapping[str, tuple[Setting, ...]], allows: Callable[[Config], bool], name: str
) -> Config:
    """The first in order, or if that is far off, any. It is the baseline, and gives the right outputs."""
    draw = random.Random(0).choice
    drawn = (tuple(map(draw, choices.values())) for _ in range(MAX_TRIES))
    rows = itertools.chain(itertools.islice(itertools.product(*choices.values()), MAX_TRIES), drawn)
    if (own := next(filter(allows, (dict(zip(choices, row, strict=True)) for row in rows)), None)) is None:
        raise NotCovered(f"no configuration of {name} was found that meets its constraints. Loosen them.")
    return own


def three_axes(sizes: Iterable[float]) -> tuple[int, ...]:
    return (*map(int, sizes), 1, 1, 1)[:3]


def plain_name(name: str) -> str:
    return name.partition("<")[0].strip()


def substituted(text: str, values: Config) -> str:
    return re.sub(r"\w+", lambda word: literal(values.get(word[0], word[0])), text)


def literal(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def with_macros(source: str, values: Mapping[str, object]) -> str:
    """The source with its own definitions of these replaced. Line numbers stay as they were."""
    templated = set(re.findall(r"\w+", " ".join(re.findall(r"\btemplate\s*<([^>]*)>", source))))
    macros = {
        name: literal(value).replace("\n", " ") for name, value in values.items() if name not in templated
    }
    source = re.sub(
        r"(?m)^[ \t]*#[ \t]*define[ \t]+(\w+)[ \t].*(?<!\\)$",
        lambda own: own[0] * (own[1] not in macros),
        source,
    )
    return "".join(f"#define {name} {value}\n" for name, value in macros.items()) + f"#line 1\n{source}"


def declaration(source: str, name: str) -> re.Match[str] | None:
    """Its groups are the kernel's template parameters and its parameters."""
    own = re.escape(plain_name(name).rpartition("::")[2])
    before = r'(?:template\s*<([^>]*)>\s*)?(?:extern "C"\s*)?(?:static\s+)?__global__[^;{]*?'
    return re.search(rf"{before}\b{own}\s*\(([^)]*)\)", source)


def names_in(parameters: str | None, count: int, stem: str) -> list[str]:
    """The names in a list of so many parameters, or numbered ones if the list cannot be read."""
    bare = re.sub(r"(?s)/\*.*?\*/|//[^\n]*|\[[^\]]*\]|=[^,]*", "", parameters or "")
    names = re.findall(r"(\w+)\s*(?:,|$)", bare.strip())
    return names if len(set(names)) == len(names) == count else [f"{stem}{index}" for index in range(count)]


def headers_of(source: str, options: Sequence[str]) -> dict[Path, str]:
    """The text of the files that it includes from folders given with `-I`, and of what those include."""
    folders = [Path(option[2:]) for option in options if option.startswith("-I")]
    found, waiting = dict[Path, str](), [(source, folders)]
    while waiting:
        text, nearby = waiting.pop()
        for name in re.findall(r'#\s*include\s*["<]([^">]+)', text):
            path = next((path.resolve() for folder in nearby if (path := folder / name).is_file()), None)
            if path and path not in found:
                found[path] = path.read_text(errors="replace")
                waiting.append((found[path], [path.parent, *folders]))
    return found

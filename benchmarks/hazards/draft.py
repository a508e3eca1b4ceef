"""The random frame of a generated kernel: its sizes, dtype, tile, grid and arithmetic."""

import random
from collections.abc import Callable
from dataclasses import dataclass, field
from textwrap import dedent, indent

ARITHMETIC = (
    "{0} * 1.5",
    "{0} + 0.25",
    "{0} * {0}",
    "tl.sigmoid({0})",
    "tl.maximum({0}, 0.0)",
    "tl.where({0} > 0.5, {0}, 0.1 * {0})",
    "tl.cos({0})",
    "tl.abs({0})",
)


@dataclass
class Planted:
    """A generated kernel, with the truth about its parameters, which follows from how it was built."""

    name: str
    hazard: str
    is_twin: bool
    source: str
    unsafe: dict[str, Callable[[int], bool]] = field(default_factory=dict)
    """For each parameter, which of its values are wrong on some legal input."""
    safe: tuple[str, ...] = ()
    """The parameters that have other values which are right on all."""
    unsafe_size: Callable[[int, int], bool] | None = None
    """For a hazard of sizes: whether a value of BLOCK is wrong at a number of columns."""


class Draft:
    """A hazard and its twin are written from drafts with the same seed."""

    def __init__(self, seed, name):
        self.random = random.Random(seed)
        self.name = name
        pick = self.random.choice
        self.rows = pick((96, 250, 1024, 3001))
        self.dtype = pick(("float32", "float16", "bfloat16"))
        self.index_dtype = pick(("int32", "int64"))
        self.tile_rows = pick((0, 0, 1, 2, 8))
        """With 0, a program has one row, and its tiles have one axis."""
        self.host_grid = self.random.random() < 0.4
        self.steps = self.random.sample(ARITHMETIC, pick((0, 1, 2)))
        self.axis = 1 if self.tile_rows else 0

    def computed(self, code):
        """Return the code for some random arithmetic on a loaded tile."""
        code = f"{code}.to(tl.float32)"
        for step in self.steps:
            code = f"({step.format(code)})"
        return code

    def folded(self, function, code):
        """Return the code that reduces a tile along its columns."""
        return f"tl.{function}({code}, 1, keep_dims=True)" if self.tile_rows else f"tl.{function}({code}, 0)"

    def longest(self, code):
        return f"tl.max({code})" if self.tile_rows else code

    def zeros(self, columns="BLOCK", dtype="float32"):
        return f"tl.zeros([{'ROWS, ' if self.tile_rows else ''}{columns}], tl.{dtype})"

    def row_zeros(self):
        return "tl.zeros([ROWS, 1], tl.float32)" if self.tile_rows else "0.0"

    def floats(self, *shape, maker="randn"):
        return f'torch.{maker}({shape}, device="cuda", dtype=torch.{self.dtype})'

    def integers(self, code):
        return f'({code}).to("cuda", torch.{self.index_dtype})'

    def source(self, body, tensors, scalars, constants, second_axis="", options="", decorator=""):
        """Return a kernel and a function that launches it. The body can use `row`, `ok` and `lane`."""
        constants = {**constants, **({"ROWS": self.tile_rows} if self.tile_rows else {})}
        if self.tile_rows:
            frame = "row = (tl.program_id(0) * ROWS + tl.arange(0, ROWS))[:, None]"
            frame += "\nlane = tl.arange(0, BLOCK)[None, :]"
        else:
            frame = "row = tl.program_id(0)\nlane = tl.arange(0, BLOCK)"
        axes = ["triton.cdiv(rows, meta['ROWS'])" if self.tile_rows else "rows", *filter(None, [second_axis])]
        grid = f"(lambda meta: ({', '.join(axes)},))"
        passed = {name: value for name, value in constants.items() if value is not None}
        parameters = [*tensors, "rows", *scalars, *(f"{name}: tl.constexpr" for name in constants)]
        values = [f"{name} = {code}" for name, code in {"rows": self.rows, **scalars, **tensors}.items()]
        arguments = [*tensors, "rows", *scalars, *(f"{name}={value}" for name, value in passed.items())]
        launch = (
            f"{self.name}[{grid}{f'({passed})' if self.host_grid else ''}]({', '.join(arguments)}{options})"
        )
        return "\n".join(
            [
                f"{decorator}@triton.jit",
                f"def {self.name}({', '.join(parameters)}):",
                indent(f"{frame}\nok = row < rows\n{dedent(body).strip()}", "    "),
                f"def launch_{self.name}():",
                indent("\n".join([*values, launch]), "    "),
                f"launch_{self.name}()",
                "",
            ]
        )

    def planted(self, hazard, is_twin, source, unsafe=None, safe=("BLOCK",), unsafe_size=None):
        safe = (*safe, "ROWS") if self.tile_rows else tuple(safe)
        return Planted(self.name, hazard, is_twin, source, unsafe or {}, safe, unsafe_size)

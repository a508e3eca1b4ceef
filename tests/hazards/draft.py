"""The random frame of a generated kernel: its sizes, dtype, tile, grid and arithmetic.

A function of `kinds.py` writes a kernel's body, and a `Draft` wraps that in a whole kernel and its launch.
Most methods of `Draft` return source code as text.
"""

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
    """Whether this is the version without the hazard."""
    source: str
    unsafe: dict[str, Callable[[int], bool]] = field(default_factory=dict)
    """For each parameter, which of its values are wrong on some legal input."""
    safe: tuple[str, ...] = ()
    """The parameters that have other values which are right on all."""
    unsafe_size: Callable[[int, int], bool] | None = None
    """For a hazard of sizes: whether a value of BLOCK is wrong at a number of columns."""


class Draft:
    """The random choices behind one kernel. A hazard and its twin are written from drafts with one seed."""

    def __init__(self, seed, name):
        self.random = random.Random(seed)
        self.name = name
        self.rows = self.random.choice((96, 250, 1024, 3001))
        self.dtype = self.random.choice(("float32", "float16", "bfloat16"))
        self.index_dtype = self.random.choice(("int32", "int64"))
        self.tile_rows = self.random.choice((0, 0, 1, 2, 8))
        """With 0, a program has one row, and its tiles have one axis."""
        self.host_grid = self.random.random() < 0.4
        """Whether the host computes the grid beforehand, in place of passing a function."""
        self.steps = self.random.sample(ARITHMETIC, self.random.choice((0, 1, 2)))

    @property
    def column_axis(self):
        return 1 if self.tile_rows else 0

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
        """Return the code for the largest of a value that each row of the tile has."""
        return f"tl.max({code})" if self.tile_rows else code

    def zeros(self, dtype="float32"):
        """Return the code for a tile of zeros."""
        shape = "[ROWS, BLOCK]" if self.tile_rows else "[BLOCK]"
        return f"tl.zeros({shape}, tl.{dtype})"

    def row_zeros(self):
        """Return the code for one zero in each row of the tile."""
        return "tl.zeros([ROWS, 1], tl.float32)" if self.tile_rows else "0.0"

    def floats(self, *shape, maker="randn"):
        """Return the host's code for a tensor of the draft's dtype."""
        return f'torch.{maker}({shape}, device="cuda", dtype=torch.{self.dtype})'

    def integers(self, code):
        """Return the host's code that makes a tensor into indices on the GPU."""
        return f'({code}).to("cuda", torch.{self.index_dtype})'

    def source(self, body, tensors, scalars, constants, *, second_axis="", options="", decorator=""):
        """Return a kernel, a function that launches it, and a call of that function.

        The body can use `row`, `lane` (a column within the tile) and `ok` (whether the row exists).
        `tensors` and `scalars` give the host's code for each argument. A constant of None is not passed,
        since `decorator` computes it.
        """
        if self.tile_rows:
            constants = {**constants, "ROWS": self.tile_rows}
        constexprs = [f"{name}: tl.constexpr" for name in constants]
        parameters = [*tensors, "rows", *scalars, *constexprs]
        values = {"rows": self.rows, **scalars, **tensors}
        assignments = [f"{name} = {code}" for name, code in values.items()]
        passed = {name: value for name, value in constants.items() if value is not None}
        keywords = [f"{name}={value}" for name, value in passed.items()]
        arguments = ", ".join([*tensors, "rows", *scalars, *keywords])
        launch = f"{self.name}[{self._grid(second_axis, passed)}]({arguments}{options})"
        lines = [
            f"{decorator}@triton.jit",
            f"def {self.name}({', '.join(parameters)}):",
            indent(f"{self._indices()}\nok = row < rows\n{dedent(body).strip()}", "    "),
            f"def launch_{self.name}():",
            indent("\n".join([*assignments, launch]), "    "),
            f"launch_{self.name}()",
            "",
        ]
        return "\n".join(lines)

    def planted(self, hazard, is_twin, source, *, unsafe=None, safe=("BLOCK",), unsafe_size=None):
        """Return the finished kernel. The number of rows in a tile is always safe to change."""
        return Planted(
            name=self.name,
            hazard=hazard,
            is_twin=is_twin,
            source=source,
            unsafe=unsafe or {},
            safe=(*safe, "ROWS") if self.tile_rows else safe,
            unsafe_size=unsafe_size,
        )

    def _indices(self):
        if not self.tile_rows:
            return "row = tl.program_id(0)\nlane = tl.arange(0, BLOCK)"
        row = "row = (tl.program_id(0) * ROWS + tl.arange(0, ROWS))[:, None]"
        return f"{row}\nlane = tl.arange(0, BLOCK)[None, :]"

    def _grid(self, second_axis, constants):
        axes = ["triton.cdiv(rows, meta['ROWS'])" if self.tile_rows else "rows"]
        if second_axis:
            axes.append(second_axis)
        function = f"(lambda meta: ({', '.join(axes)},))"
        return f"{function}({constants})" if self.host_grid else function

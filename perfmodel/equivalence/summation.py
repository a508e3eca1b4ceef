"""Reads from compiled Triton code the order in which it adds floats, which decides a result's last bits."""

import re
from dataclasses import dataclass

_FOLD = re.compile(
    r'"tt\.(reduce|scan)"\(.*?axis = (\d+)(.*?)\}\) : \(tensor<((?:\d+x)+)[^,]*, (#.*?)>(?:, tensor|\) ->)',
    re.DOTALL,
)
_ROUNDS = re.compile(r"arith\.(?:addf|subf|mulf|divf)|math\.fma")
_PRODUCT = re.compile(r"\b(?:tt\.dot(?:_scaled)?|ttng\.warp_group_dot|ttng\.tc_gen5_mma\w*) ")
_ALIAS = re.compile(r"^(#\w+) = (#ttg\..*)$", re.MULTILINE)
_BLOCKED = re.compile(
    r"#ttg\.blocked<\{sizePerThread = \[(.*?)\], threadsPerWarp = \[(.*?)\], warpsPerCTA = \[(.*?)\]"
)


@dataclass(frozen=True)
class Summation:
    """Two builds of a kernel can give the same bits on all data only if theirs are equal."""

    folds: tuple[str, ...] = ()
    """For each sum across threads: its length, and how the threads share it."""
    other: str = ""
    """The kinds of its matrix instructions, and the number of its additions."""


def summation_of(triton_ir: str, gpu_ir: str) -> Summation:
    """`gpu_ir` is the IR after layouts were chosen."""
    layouts = dict(_ALIAS.findall(gpu_ir))
    folds = {
        _fold_order(kind, int(axis), shape, layout, layouts)
        for kind, axis, body, shape, layout in _FOLD.findall(gpu_ir)
        if _ROUNDS.search(body)
    }
    products = sorted(set(_PRODUCT.findall(gpu_ir)))
    additions = triton_ir.count("arith.addf")
    return Summation(tuple(sorted(folds)), f"{products} {additions}")


def _fold_order(kind: str, axis: int, shape: str, layout: str, layouts: dict[str, str]) -> str:
    length = shape.split("x")[axis]
    layout = re.sub(r"#\w+\b(?!\.)", lambda alias: layouts.get(alias[0], alias[0]), layout)
    if blocked := _BLOCKED.match(layout):
        layout = "/".join(sizes.split(", ")[axis] for sizes in blocked.groups())
    return f"{kind} of {length} in {layout}"

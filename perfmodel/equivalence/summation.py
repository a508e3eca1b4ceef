"""Reads from compiled Triton code the order in which it adds floats, which decides a result's last bits.

Float addition is not associative. Two configurations of a kernel can therefore be equally right, and still
differ in their last bits. The order of a reduction or a scan (a fold) follows from its length, and from its
layout: how the compiler spreads the tile over threads and warps. When the user asks for the script's own
bits, only configurations whose `Summation` equals that of the script's configuration can qualify.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass

_FOLD = re.compile(
    r'"tt\.(?P<kind>reduce|scan)"\(.*?axis = (?P<axis>\d+)(?P<body>.*?)\}\)'
    r" : \(tensor<(?P<shape>(?:\d+x)+)[^,]*, (?P<layout>#.*?)>(?:, tensor|\) ->)",
    re.DOTALL,
)
"""A reduction or a scan, with the shape and the layout of its first operand."""
_ROUNDING_OPERATION = re.compile(r"arith\.(?:addf|subf|mulf|divf)|math\.fma")
_MATRIX_PRODUCT = re.compile(r"\b(?:tt\.dot(?:_scaled)?|ttng\.warp_group_dot|ttng\.tc_gen5_mma\w*) ")
_ALIAS_DEFINITION = re.compile(r"^(#\w+) = (#ttg\..*)$", re.MULTILINE)
"""A line that gives a layout a short name, such as `#blocked1`."""
_ALIAS_USE = re.compile(r"#\w+\b(?!\.)")
_BLOCKED_LAYOUT = re.compile(
    r"#ttg\.blocked<\{sizePerThread = \[(.*?)\], threadsPerWarp = \[(.*?)\], warpsPerCTA = \[(.*?)\]"
)


@dataclass(frozen=True)
class Summation:
    """A description of the order in which compiled code adds floats, which is only compared for equality.

    Two builds of a kernel can give the same bits on all data only if their descriptions are equal.
    """

    folds: tuple[str, ...] = ()
    """For each sum across threads: its length, and how the threads share it."""
    other: str = ""
    """The kinds of the code's matrix instructions, and the number of its additions."""


def summation_of(triton_ir: str, gpu_ir: str) -> Summation:
    """Describe a kernel's sums from its IR before layouts were chosen (`triton_ir`), and after (`gpu_ir`)."""
    layouts_by_alias = dict(_ALIAS_DEFINITION.findall(gpu_ir))
    fold_orders = set()
    for fold in _FOLD.finditer(gpu_ir):
        if _ROUNDING_OPERATION.search(fold["body"]):  # A maximum, for one, is exact in any order.
            fold_orders.add(_describe_fold(fold, layouts_by_alias))
    product_kinds = sorted(set(_MATRIX_PRODUCT.findall(gpu_ir)))
    additions = triton_ir.count("arith.addf")
    return Summation(folds=tuple(sorted(fold_orders)), other=f"{product_kinds} {additions}")


def _describe_fold(fold: re.Match[str], layouts_by_alias: Mapping[str, str]) -> str:
    """Return a text such as "reduce of 1024 in 4/32/8": the elements, threads and warps along the axis."""
    axis = int(fold["axis"])
    length = fold["shape"].split("x")[axis]
    layout = _ALIAS_USE.sub(lambda alias: layouts_by_alias.get(alias[0], alias[0]), fold["layout"])
    if blocked := _BLOCKED_LAYOUT.match(layout):  # Its other axes do not affect the order.
        layout = "/".join(sizes.split(", ")[axis] for sizes in blocked.groups())
    return f"{fold['kind']} of {length} in {layout}"

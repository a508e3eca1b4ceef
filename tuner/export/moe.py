"""The files in which vLLM and SGLang look up a fused-MoE kernel's configuration, by the number of tokens."""

import json
import re
from collections.abc import Sequence

from collectors.errors import InputError
from collectors.launch import TensorShapes
from collectors.winner import Winner
from hardware_specs import load_gpu
from tuner.formatting import without_unset

_REQUIRED = ("BLOCK_SIZE_M", "BLOCK_SIZE_N", "BLOCK_SIZE_K", "GROUP_SIZE_M")
_OPTIONS = ("num_warps", "num_stages", "waves_per_eu", "matrix_instr_nonkdim", "kpack")


def as_moe_files(winners: Sequence[Winner], engine: str) -> dict[str, str]:
    """By relative path. A layer's two products share one entry, which is that of the first."""
    layers = [(winner, operands) for winner in winners if (operands := _operands(winner))]
    weights = {shape for _, (_, (_, shape)) in layers}
    files: dict[str, dict[int, dict[str, object]]] = {}
    for winner, ((dtype, (tokens, _)), (weight_dtype, (experts, width, hidden))) in layers:
        if (experts, 2 * hidden, width) in weights:
            continue
        values = {**winner.constants, **without_unset(winner.config)}
        device = (
            (winner.device_name or (*load_gpu(winner.gpu).aliases, winner.gpu)[0])
            .replace(" ", "_")
            .replace("/", "_")
        )
        name = f"E={experts},N={width // 2},device_name={device}{_dtype_part(dtype, weight_dtype)}"
        if values.get("group_n") and values.get("group_k"):
            name += f",block_shape=[{values['group_n']},{' ' * (engine == 'sglang')}{values['group_k']}]"
        if engine == "sglang" and values.get("per_channel_quant"):
            name += ",per_channel_quant=True"
        folder = f"triton_{'_'.join(re.findall(r'[0-9]+', winner.triton_version)[:3])}/" * (
            engine == "sglang"
        )
        entry: dict[str, object] = {key: values[key] for key in (*_REQUIRED, *_OPTIONS) if key in values}
        files.setdefault(f"{folder}{name}.json", {})[tokens] = entry
    if not files:
        raise InputError(
            f"no winner is of a fused-MoE kernel: one with {', '.join(_REQUIRED)}, whose first two "
            "tensors are tokens [M, H] and weights [E, 2N, H]."
        )
    return {name: json.dumps(dict(sorted(file.items())), indent=4) + "\n" for name, file in files.items()}


def _operands(winner: Winner) -> TensorShapes | None:
    shapes = [shape for _, shape in winner.tensors[:2]]
    fits = list(map(len, shapes)) == [2, 3] and shapes[0][1] == shapes[1][2]
    return winner.tensors[:2] if fits and {*winner.constants, *winner.config} >= {*_REQUIRED} else None


def _dtype_part(tokens: str, weights: str) -> str:
    if weights.startswith("float8") or weights == "int8":
        return f",dtype={'int8' if weights == 'int8' else 'fp8'}_w8a{8 if tokens == weights else 16}"
    return ",dtype=float32" if weights == "float32" else ""

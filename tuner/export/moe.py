"""Turns the winners of fused-MoE kernels into an engine's files, and warns of what they leave untuned."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from collectors.errors import InputError
from collectors.records.config import Config
from hardware_specs import load_gpu
from tuner.export.moe_files import TOKEN_COUNTS, MoeFile, driver_name
from tuner.formatting import without_unset
from tuner.winners.winner import Winner

_REQUIRED = ("BLOCK_SIZE_M", "BLOCK_SIZE_N", "BLOCK_SIZE_K", "GROUP_SIZE_M")
_OPTIONS = ("num_warps", "num_stages", "waves_per_eu", "matrix_instr_nonkdim", "kpack")
_FLOATS = {"bfloat16": "bf16", "float16": "fp16"}


def as_moe_files(winners: Sequence[Winner], engine: str, warn: Callable[[str], None]) -> dict[str, str]:
    """By relative path. The winners are of either product of a layer, or of both at once from `tuner moe`."""
    products = [
        winner for winner in winners if _is_moe(winner) and _arguments(winner).get("engine", engine) == engine
    ]
    weights = {winner.tensors[1][1] for winner in products}
    seconds = [winner for winner in products if _is_second(winner, weights)]
    by_path: dict[str, list[Winner]] = defaultdict(list)
    for winner in products:
        if winner not in seconds:
            by_path[_file_of(winner, engine).path()].append(winner)
    if not by_path:
        raise InputError(
            f"no winner is of a fused-MoE kernel for {engine}: one with {', '.join(_REQUIRED)}, whose first "
            "two tensors are tokens [M, H] and weights [E, 2N, H]. `tuner moe` tunes the engine's own."
        )
    texts: dict[str, str] = {}
    for path, rivals in by_path.items():
        firsts = {_rows(winner): winner for winner in rivals}
        file, entries = _file_of(rivals[0], engine), {rows: _entry(first) for rows, first in firsts.items()}
        down_entries = _down_entries(firsts, seconds, file) if engine == "sglang" else {}
        texts |= file.texts(entries, down_entries)
        for warning in _untuned(path, firsts, down_entries):
            warn(warning)
        if dropped := len(rivals) - len(firsts):
            warn(f"{path} leaves out {dropped} winners, since later ones have the same token counts.")
    return texts


def _is_moe(winner: Winner) -> bool:
    shapes = [shape for _, shape in winner.tensors[:2]]
    fits = list(map(len, shapes)) == [2, 3] and shapes[0][1] == shapes[1][2]
    return fits and {*winner.constants, *winner.config} >= {*_REQUIRED}


def _is_second(winner: Winner, weights: set[tuple[int, ...]]) -> bool:
    """Its weights are [E, H, N]. In the engines' kernels, it alone applies the router's weights."""
    experts, hidden, width = winner.tensors[1][1]
    if winner.kind == "host":
        return False
    return (experts, 2 * width, hidden) in weights or bool(winner.constants.get("MUL_ROUTED_WEIGHT"))


def _rows(winner: Winner) -> int:
    return winner.tensors[0][1][0]


def _arguments(winner: Winner) -> dict[str, str]:
    """Constants and run-time scalars alike, as text: kernels differ in which of the two a value is."""
    scalars = (scalar.partition("=") for scalar in winner.scalars.split(", "))
    constants = {name: str(value) for name, value in winner.constants.items()}
    return {name: value for name, _, value in scalars} | constants


def _entry(winner: Winner) -> Config:
    values = without_unset({**winner.constants, **winner.config})
    return {name: values[name] for name in (*_REQUIRED, *_OPTIONS) if name in values}


def _file_of(winner: Winner, engine: str) -> MoeFile:
    (token_dtype, _), (weight_dtype, (experts, columns, _)) = winner.tensors[:2]
    dtype, arguments = _FLOATS.get(weight_dtype, weight_dtype), _arguments(winner)
    if weight_dtype.startswith("float8") or weight_dtype == "int8":
        dtype = f"{'int8' if weight_dtype == 'int8' else 'fp8'}_w8a{8 if token_dtype == weight_dtype else 16}"
    group_n, group_k = (int(arguments.get(name, 0)) for name in ("group_n", "group_k"))
    return MoeFile(
        *(engine, winner.device_name or driver_name(load_gpu(winner.gpu)), winner.triton_version),
        *(experts, columns if arguments.get("gated") == "False" else columns // 2, dtype),
        block_shape=(group_n, group_k) if group_n and group_k else None,
        per_channel=arguments.get("per_channel_quant") == "True",
    )


def _down_entries(
    firsts: Mapping[int, Winner], seconds: Sequence[Winner], file: MoeFile
) -> dict[int, Config]:
    """Both products read one sorting of the tokens, so they must agree on BLOCK_SIZE_M."""
    entries = {}
    for tokens, first in firsts.items():
        top_k = int(first.constants.get("top_k", first.constants.get("TOP_K", 0)))
        shape = (file.experts, first.tensors[1][1][2], file.width)
        for second in seconds:
            same_file = replace(_file_of(second, file.engine), width=file.width) == file
            same_call = (_rows(second), second.tensors[1][1]) == (tokens * top_k, shape)
            if same_file and same_call and _entry(second)["BLOCK_SIZE_M"] == _entry(first)["BLOCK_SIZE_M"]:
                entries[tokens] = _entry(second)
    return entries


def _untuned(path: str, firsts: Mapping[int, Winner], down_entries: Mapping[int, Config]) -> list[str]:
    warnings = []
    if missing := [str(tokens) for tokens in TOKEN_COUNTS if tokens not in firsts]:
        warnings.append(f"{path} has no winner for these token counts: {', '.join(missing)}.")
    if frozen := [name for name in _REQUIRED if any(name not in first.config for first in firsts.values())]:
        warnings.append(f"{path} has the script's own {', '.join(frozen)}, which the run did not tune.")
    alone = [
        tokens for tokens, first in firsts.items() if first.kind != "host" and tokens not in down_entries
    ]
    if alone:
        warnings.append(
            f"{path} also sets the second product, but these token counts were tuned on the first alone: "
            f"{', '.join(map(str, sorted(alone)))}. `tuner moe` tunes both together."
        )
    return warnings

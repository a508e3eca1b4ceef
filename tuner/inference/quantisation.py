"""Reads how a checkpoint's weights are stored, from the schemes that quantisers write."""

import fnmatch
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from collectors.errors import InputError

Scheme = Mapping[str, Any]
"""The `quantization_config` of a config.json."""
Scales = str | tuple[int, int]

_MODELOPT_FP8: dict[str, Scales] = {
    "FP8": "tensor",
    "FP8_PER_CHANNEL_PER_TOKEN": "channel",
    "FP8_PB_WO": (128, 128),
}
_EXPERT_MODULES = tuple(
    f"{stack}.layers.123456.{block}.experts{weight}"
    for stack, block in (("model", "mlp"), ("model", "block_sparse_moe"), ("backbone", "mixer"))
    for weight in ("", ".0.down_proj", ".0.w2")
)
"""No model has such a layer, so only a pattern for all layers matches these names."""


def _modelopt_scheme(document: Scheme) -> Scheme:
    fields = document.get("quantization", document)
    fields = fields if isinstance(fields, dict) else {}
    cache = {"num_bits": 8} if fields.get("kv_cache_quant_algo") == "FP8" else None
    return {**fields, "quant_method": "modelopt", "kv_cache_scheme": cache}


SCHEME_FILES: dict[str, Callable[[Scheme], Scheme]] = {
    "hf_quant_config.json": _modelopt_scheme,
    "quantize_config.json": lambda document: {"quant_method": "gptq", **document},
    "quant_config.json": lambda document: {
        "quant_method": "awq",
        "bits": document.get("w_bit", 4),
        **document,
    },
}
"""Files beside a config.json that has no scheme, each with the function that restates it as one."""


def weight_format(scheme: Scheme) -> str:
    """Return one of `WEIGHT_FORMATS`, or else the checkpoint's own word."""
    method = str(scheme.get("quant_method"))
    groups = scheme.get("config_groups")
    if method in ("fp8", "fbgemm_fp8"):
        return "fp8_block" if scheme.get("weight_block_size") else "fp8"
    if method in ("awq", "gptq") and (bits := scheme.get("bits", 4)) in (4, 8):
        return "int4" if bits == 4 else "w8a16"
    match next(iter(groups.values()), None) if isinstance(groups, dict) else None:
        case {"weights": {"num_bits": 4} as weights}:
            return "fp4" if weights.get("type") == "float" else "int4"
        case {"weights": {"num_bits": 8, "type": "int"}, "input_activations": {"num_bits": 8}}:
            return "int8"
        case {"weights": {"num_bits": 8} as weights, "input_activations": {"num_bits": 8}}:
            return "fp8_block" if weights.get("strategy") == "block" else "fp8"
        case {"weights": {"num_bits": 8}}:
            return "w8a16"
    algorithm = str(scheme.get("quant_algo") or method)
    if algorithm in _MODELOPT_FP8:
        return "fp8_block" if isinstance(_MODELOPT_FP8[algorithm], tuple) else "fp8"
    return {"NVFP4": "fp4", "W4A16_AWQ": "int4"}.get(algorithm, algorithm[:40])


def expert_format(scheme: Scheme, where: str) -> tuple[str, Scales]:
    """Return the fields `quantisation` and `scales` of `Experts`. `where` names the config in an error."""
    if not scheme or _leaves_experts_alone(scheme):
        return "", ""
    method = str(scheme.get("quant_method"))
    groups = scheme.get("config_groups")
    algorithm = str(scheme.get("quant_algo") or method)
    if method == "fp8":
        return "fp8_w8a8", _block_shape(scheme.get("weight_block_size"), where) or "tensor"
    if method == "fbgemm_fp8":
        return "fp8_w8a8", "channel"
    if algorithm in _MODELOPT_FP8:
        return "fp8_w8a8", _MODELOPT_FP8[algorithm]
    match list(groups.values()) if method == "compressed-tensors" and isinstance(groups, dict) else None:
        case [{"weights": {"num_bits": 8, "type": kind} as weights, "input_activations": {"num_bits": 8}}]:
            scales = _block_shape(weights.get("block_structure"), where) or str(weights.get("strategy"))
            return "int8_w8a8" if kind == "int" else "fp8_w8a8", scales
        case [{"weights": {"num_bits": 8, "type": "int", "strategy": "channel"}}]:
            return "int8_w8a16", "channel"
    return algorithm[:40], ""


def _leaves_experts_alone(scheme: Scheme) -> bool:
    """Return whether a scheme excludes the routed experts of every layer."""
    keys = ("ignore", "exclude_modules", "modules_to_not_convert", "ignored_layers")
    patterns = [str(pattern) for key in keys if isinstance(scheme.get(key), list) for pattern in scheme[key]]
    return any(_matches(pattern, module) for pattern in patterns for module in _EXPERT_MODULES)


def _matches(pattern: str, module: str) -> bool:
    if pattern.startswith("re:"):
        with suppress(re.error):
            return bool(re.match(pattern.removeprefix("re:"), module))
    return fnmatch.fnmatchcase(module, pattern) or ("experts" in pattern and module.endswith(f".{pattern}"))


def _block_shape(value: Any, where: str) -> tuple[int, int] | None:
    match value:
        case None:
            return None
        case [int(rows), int(columns)] if min(rows, columns) > 0:
            return rows, columns
    raise InputError(f"{where}: the scales' block is {value!r:.40}, but must be two sizes above zero.")

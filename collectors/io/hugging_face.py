"""Reads a model's shape from its Hugging Face `config.json`."""

import json
import re
import tomllib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from collectors.errors import InputError
from collectors.io.operator_tables import DTYPE_NAMES
from collectors.io.text import read_text
from perfmodel.operators.transformer import LatentAttention, Transformer

MAX_BYTES, MAX_SIZE = 4 * 2**20, 10**7
ARCHITECTURES = tomllib.loads(Path(__file__).with_name("architectures.toml").read_text(encoding="utf-8"))
_SAME_AS = {"kimi_k2": "deepseek_v3"}
_MAIN_SIZES = (
    "hidden_size",
    "n_embd",
    "num_hidden_layers",
    "n_layer",
    "num_attention_heads",
    "n_head",
    "intermediate_size",
    "ffn_dim",
    "vocab_size",
)
"""Only a nested config leaves these to their defaults. Any other that lacks one is incomplete."""
_EXPERTS = ("num_local_experts", "num_experts", "n_routed_experts", "moe_num_experts")
_TOP_K = ("num_experts_per_tok", "experts_per_token", "num_experts_per_token", "top_k_experts", "moe_k")


@dataclass(frozen=True)
class Experts:
    """A model's mixture-of-experts layer, before it is divided among GPUs."""

    routed: int
    shared: int
    top_k: int
    hidden: int
    width: int
    dtype: str
    """Of the activations: bf16 or fp16."""
    quantisation: str = ""
    """fp8_w8a8, int8_w8a8 or int8_w8a16, or the checkpoint's own word for any other. Empty for none."""
    scales: str | tuple[int, int] = ""
    """What one scale of the weights covers: a `tensor`, a `channel`, or a block of this shape."""


class _Config:
    def __init__(self, path: Path, values: dict[str, Any]) -> None:
        self.path, self.values = path, {name: value for name, value in values.items() if value is not None}

    def size(self, *names: str, default: int | None = None) -> int:
        """The value of the first of `names` that is present. Architectures name one size differently."""
        name = next((name for name in names if name in self.values), names[0])
        value = self.values.get(name, default)
        if value is None:
            raise InputError(f"{self.path} has no {name}. Add it, or use the model's whole config.json.")
        if type(value) in (int, float) and value > MAX_SIZE:
            raise InputError(
                f"{self.path}: {name} is {value!r:.40}, over the limit of {MAX_SIZE:,}. Correct it."
            )
        if type(value) not in (int, float) or not (default != 0) <= value or value % 1:
            raise InputError(f"{self.path}: {name} is {value!r:.40}, but must be a whole number above zero.")
        return int(value)


def read_transformer(path: Path) -> Transformer:
    config = _read_config(path)
    if (kind := _kind(config.values)) not in ARCHITECTURES:
        raise InputError(
            f"the architecture {kind:.40} is not modelled. These are: {', '.join(ARCHITECTURES)}."
        )
    return _with_formats(_with_experts(_with_windows(_dense(config, kind), config), config), config)


def read_experts(path: Path) -> Experts:
    """It takes any architecture that has the usual names for the sizes."""
    config = _read_config(path)
    if not (routed := config.size(*_EXPERTS, default=0)):
        raise InputError(
            f"{config.path} is of a dense model: it has no {' or '.join(_EXPERTS)}. "
            "Give the config.json of a mixture of experts."
        )
    quantisation, scales = _quantisation(config)
    return Experts(
        routed=routed,
        shared=config.size("n_shared_experts", default=0),
        top_k=_top_k(config, routed),
        hidden=config.size("hidden_size"),
        width=config.size("moe_intermediate_size", "intermediate_size"),
        dtype=_activation_dtype(config),
        quantisation=quantisation,
        scales=scales,
    )


def _kind(values: dict[str, Any]) -> str:
    kind = str(values.get("model_type", "(no model_type)")).strip().lower()
    return _SAME_AS.get(kind, kind)


def _read_config(path: Path) -> _Config:
    """A config.json, or that of a folder or a name on the Hub. Of a multimodal model, the language part."""
    file = path / "config.json" if path.is_dir() else path
    if (
        not path.exists()
        and re.fullmatch(r"\w[\w-]*/\w[\w.-]*(?<!\.json)", str(path))
        and not path.parent.exists()
    ):
        file, path = _download(str(path)), path / "config.json"
    text = read_text(file, "model config", MAX_BYTES, "Is it the right file?")
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON ({error}). Give a Hugging Face config.json.") from None
    if not isinstance(document, dict) or not isinstance(language := document.get("text_config") or {}, dict):
        raise InputError(f"{path} is not a JSON object. Give a Hugging Face config.json.")
    given = document | language
    defaults = dict(ARCHITECTURES.get(_kind(given), {}))
    for name in (*_MAIN_SIZES * (not language), *_EXPERTS * any(name in given for name in _EXPERTS)):
        defaults.pop(name, None)
    return _Config(path, defaults | given)


def _download(name: str) -> Path:
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(name, "config.json"))
    except Exception as error:  # Its own errors, and those of whichever HTTP client it uses.
        cause = f"{type(error).__name__}: {str(error).strip().splitlines()[0][:120]}"
        raise InputError(
            f"{name} is no file, and the Hugging Face Hub gave no config.json for it ({cause}). "
            "Check the name, and set HF_TOKEN if the model is gated."
        ) from None


def _dense(config: _Config, kind: str) -> Transformer:
    hidden, heads = config.size("hidden_size", "n_embd"), config.size("num_attention_heads", "n_head")
    traits = {
        name: value
        for name, value in ARCHITECTURES[kind].items()
        if name in ("gated", "norms", "normed_heads")
    }
    model = Transformer(
        layers=config.size("num_hidden_layers", "n_layer"),
        hidden=hidden,
        heads=heads,
        kv_heads=config.size("num_key_value_heads", default=heads),
        head_dim=config.size("head_dim", default=hidden // heads),
        width=config.size(
            "intermediate_size", "ffn_dim", "n_inner", default=4 * hidden if kind == "gpt2" else None
        ),
        vocabulary=config.size("vocab_size"),
        tied=bool(config.values.get("tie_word_embeddings")),
        **traits,
    )
    if "kv_lora_rank" in ARCHITECTURES[kind]:
        sizes = map(config.size, ("kv_lora_rank", "qk_rope_head_dim", "v_head_dim"))
        latent = LatentAttention(config.size("q_lora_rank", default=0), *sizes)
        return replace(model, latent=latent, kv_heads=1, head_dim=config.size("qk_nope_head_dim"))
    if heads % model.kv_heads:
        raise InputError(
            f"{config.path}: {heads} heads cannot share {model.kv_heads} key heads. Correct one."
        )
    return model


def _with_windows(model: Transformer, config: _Config) -> Transformer:
    window, kinds = config.size("sliding_window", default=0), config.values.get("layer_types")
    if isinstance(kinds, list):
        windowed = min(model.layers, kinds.count("sliding_attention"))
    elif period := config.size("sliding_window_pattern", default=0):
        windowed = model.layers - model.layers // period
    elif config.values.get("use_sliding_window", True):
        windowed = max(0, model.layers - config.size("max_window_layers", default=0))
    else:
        windowed = 0
    return replace(model, window=window, windowed_layers=windowed) if window and windowed else model


def _with_experts(model: Transformer, config: _Config) -> Transformer:
    if not (experts := config.size(*_EXPERTS, default=0)):
        return model
    top_k = _top_k(config, experts)
    width = config.size("moe_intermediate_size", "intermediate_size")
    listed = config.values.get("mlp_only_layers")
    dense = config.size("first_k_dense_replace", default=0) + (len(listed) if isinstance(listed, list) else 0)
    shared = config.size("shared_expert_intermediate_size", default=0)
    return replace(
        model,
        experts=experts,
        top_k=top_k,
        expert_width=width,
        expert_layers=max(0, model.layers // config.size("decoder_sparse_step", default=1) - dense),
        shared_width=shared + width * config.size("n_shared_experts", default=0),
    )


def _top_k(config: _Config, experts: int) -> int:
    if (top_k := config.size(*_TOP_K)) > experts:
        raise InputError(f"{config.path}: a token cannot visit {top_k} of {experts} experts. Correct one.")
    return top_k


def _activation_dtype(config: _Config) -> str:
    """A checkpoint of 32-bit floats counts as fp16, since engines serve it so."""
    stated = str(config.values.get("dtype", config.values.get("torch_dtype", "bf16")))
    if stated not in DTYPE_NAMES:
        raise InputError(f"{config.path}: the dtype {stated:.40} is not modelled. Use bfloat16 or float16.")
    return "bf16" if DTYPE_NAMES[stated] == "bf16" else "fp16"


def _with_formats(model: Transformer, config: _Config) -> Transformer:
    dtype, scheme = _activation_dtype(config), config.values.get("quantization_config")
    if not isinstance(scheme, dict):
        return replace(model, dtype=dtype, weights=dtype)
    weights = _weight_format(scheme)
    only_experts = weights == "mxfp4" or (bool(model.latent) and weights in ("fp4", "int4"))
    cache = scheme.get("kv_cache_scheme")
    return replace(
        model,
        dtype=dtype,
        weights=weights,
        only_experts_quantized=only_experts and bool(model.experts),
        kv_dtype="fp8" * (isinstance(cache, dict) and cache.get("num_bits") == 8),
    )


def _weight_format(scheme: dict[str, Any]) -> str:
    """One of `WEIGHT_FORMATS`, or else the checkpoint's own word."""
    method, groups = str(scheme.get("quant_method")), scheme.get("config_groups")
    if method in ("fp8", "fbgemm_fp8"):
        return "fp8_block" if scheme.get("weight_block_size") else "fp8"
    if method in ("awq", "gptq") and (bits := scheme.get("bits", 4)) in (4, 8):
        return "int4" if bits == 4 else "w8a16"
    match next(iter(groups.values()), None) if isinstance(groups, dict) else None:
        case {"weights": {"num_bits": 4} as weights}:
            return "fp4" if weights.get("type") == "float" else "int4"
        case {"weights": {"num_bits": 8} as weights, "input_activations": {"num_bits": 8}}:
            return (
                "int8"
                if weights.get("type") == "int"
                else "fp8" + "_block" * (weights.get("strategy") == "block")
            )
        case {"weights": {"num_bits": 8}}:
            return "w8a16"
    return {"NVFP4": "fp4", "FP8": "fp8"}.get(str(scheme.get("quant_algo")), method[:40])


def _quantisation(config: _Config) -> tuple[str, str | tuple[int, int]]:
    """The fields `quantisation` and `scales` of `Experts`."""
    if not isinstance(scheme := config.values.get("quantization_config"), dict):
        return "", ""
    method, groups = str(scheme.get("quant_method")), scheme.get("config_groups")
    if method == "fp8":
        return "fp8_w8a8", _block_shape(config, scheme.get("weight_block_size")) or "tensor"
    if method == "fbgemm_fp8":
        return "fp8_w8a8", "channel"
    match list(groups.values()) if method == "compressed-tensors" and isinstance(groups, dict) else None:
        case [{"weights": {"num_bits": 8, "type": kind} as weights, "input_activations": {"num_bits": 8}}]:
            scales = _block_shape(config, weights.get("block_structure")) or str(weights.get("strategy"))
            return "int8_w8a8" if kind == "int" else "fp8_w8a8", scales
        case [{"weights": {"num_bits": 8, "type": "int", "strategy": "channel"}}]:
            return "int8_w8a16", "channel"
    return method[:40], ""


def _block_shape(config: _Config, value: Any) -> tuple[int, int] | None:
    match value:
        case None:
            return None
        case [int(rows), int(columns)] if min(rows, columns) > 0:
            return rows, columns
    raise InputError(f"{config.path}: the scales' block is {value!r:.40}, but must be two sizes above zero.")

"""Reads a model's shape from its Hugging Face `config.json`."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

from collectors.errors import InputError
from collectors.io.operator_tables import DTYPE_NAMES
from collectors.io.text import read_text
from perfmodel.operators.transformer import Transformer

MAX_BYTES, MAX_SIZE = 4 * 2**20, 10**7
_GEMMA: dict[str, Any] = {"tied": True, "norms": 4}
_UNGATED: dict[str, Any] = {"gated": False, "tied": True}
ARCHITECTURES: dict[str, dict[str, Any]] = {
    **{name: {} for name in ("llama", "mistral", "mixtral", "qwen2", "qwen2_moe", "phi3", "granite")},
    "smollm3": {},
    **{name: {"normed_heads": True} for name in ("qwen3", "qwen3_moe", "olmo2", "olmoe", "glm4_moe")},
    **{"gemma": {"tied": True}, "gemma2": _GEMMA, "gemma3_text": _GEMMA | {"normed_heads": True}},
    **dict.fromkeys(("gpt2", "opt", "starcoder2"), _UNGATED),
    "gpt_neox": {"gated": False},
    "gpt_oss": {},
}
"""For each `model_type`, the fields of `Transformer` that its config.json does not state."""
_FULL_LAYER_EVERY = {"gemma2": 2, "gemma3_text": 6}


class _Config:
    def __init__(self, path: Path, values: dict[str, Any]) -> None:
        self.path, self.values = path, {name: value for name, value in values.items() if value is not None}

    def size(self, *names: str, default: int | None = None) -> int:
        """The value of the first of `names` that is present. Architectures name one size differently."""
        name = next((name for name in names if name in self.values), names[0])
        value = self.values.get(name, default)
        if value is None:
            raise InputError(f"{self.path} has no {name}. Add it, or use the model's whole config.json.")
        if type(value) not in (int, float) or not (default != 0) <= value <= MAX_SIZE or value % 1:
            raise InputError(f"{self.path}: {name} is {value!r:.40}, but must be a whole number above zero.")
        return int(value)


def read_transformer(path: Path) -> Transformer:
    """Read a config.json, or the one in a folder. For a multimodal model, read the language part."""
    path = path / "config.json" if path.is_dir() else path
    text = read_text(path, "model config", MAX_BYTES)
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON ({error}). Give a Hugging Face config.json.") from None
    if not isinstance(document, dict) or not isinstance(language := document.get("text_config") or {}, dict):
        raise InputError(f"{path} is not a JSON object. Give a Hugging Face config.json.")
    config = _Config(path, document | language)
    kind = str(config.values.get("model_type", "(no model_type)")).strip().lower()
    if kind not in ARCHITECTURES:
        raise InputError(
            f"the architecture {kind:.40} is not modelled. These are: {', '.join(ARCHITECTURES)}."
        )
    return _with_formats(_with_experts(_with_windows(_dense(config, kind), config, kind), config), config)


def _dense(config: _Config, kind: str) -> Transformer:
    hidden, heads = config.size("hidden_size", "n_embd"), config.size("num_attention_heads", "n_head")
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
        **ARCHITECTURES[kind],
    )
    if heads % model.kv_heads:
        raise InputError(
            f"{config.path}: {heads} heads cannot share {model.kv_heads} key heads. Correct one."
        )
    return replace(model, tied=bool(config.values.get("tie_word_embeddings", model.tied)))


def _with_windows(model: Transformer, config: _Config, kind: str) -> Transformer:
    window, kinds = config.size("sliding_window", default=0), config.values.get("layer_types")
    if isinstance(kinds, list):
        windowed = min(model.layers, kinds.count("sliding_attention"))
    elif kind in _FULL_LAYER_EVERY:
        period = config.size("sliding_window_pattern", default=_FULL_LAYER_EVERY[kind])
        windowed = model.layers - model.layers // period
    elif config.values.get("use_sliding_window", not kind.startswith("qwen")):
        windowed = max(0, model.layers - config.size("max_window_layers", default=0))
    else:
        windowed = 0
    return replace(model, window=window, windowed_layers=windowed) if window else model


def _with_experts(model: Transformer, config: _Config) -> Transformer:
    if not (experts := config.size("num_local_experts", "num_experts", "n_routed_experts", default=0)):
        return model
    if (top_k := config.size("num_experts_per_tok", "experts_per_token")) > experts:
        raise InputError(f"{config.path}: a token cannot visit {top_k} of {experts} experts. Correct one.")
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


def _with_formats(model: Transformer, config: _Config) -> Transformer:
    """Set the dtypes. A checkpoint of 32-bit floats counts as fp16, since engines serve it so."""
    stated = str(config.values.get("dtype", config.values.get("torch_dtype", "bf16")))
    if stated not in DTYPE_NAMES:
        raise InputError(f"{config.path}: the dtype {stated:.40} is not modelled. Use bfloat16 or float16.")
    dtype = "bf16" if DTYPE_NAMES[stated] == "bf16" else "fp16"
    scheme = config.values.get("quantization_config")
    if not isinstance(scheme, dict):
        return replace(model, dtype=dtype, weights=dtype)
    method = str(scheme.get("quant_method"))
    if method in ("fp8", "fbgemm_fp8"):
        return replace(model, dtype=dtype, weights="fp8_block" if scheme.get("weight_block_size") else "fp8")
    if method == "mxfp4" or (method in ("awq", "gptq") and scheme.get("bits", 4) == 4):
        return replace(model, dtype=dtype, weights="int4", only_experts_quantized=method == "mxfp4")
    return replace(model, dtype=dtype, weights=method[:40])

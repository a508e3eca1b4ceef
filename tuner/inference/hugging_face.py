"""Reads a language model's shape and number formats from its Hugging Face `config.json`.

`read_transformer` describes the whole model, for `tuner model` and `tuner compare`. `read_experts` describes
only its mixture-of-experts layer, for `tuner moe`. In such a layer a router sends each token to a few of the
*routed* experts, and every token also visits the *shared* ones. Both functions raise InputError for a config
that is faulty, or that has a feature that is not modelled.
"""

from dataclasses import dataclass, replace
from pathlib import Path

from collectors.errors import InputError
from collectors.records.dtypes import DTYPE_NAMES
from perfmodel.operators.transformer import LatentAttention, Transformer
from tuner.inference.checkpoint_config import ARCHITECTURES, EXPERT_COUNT_NAMES, CheckpointConfig, read_config
from tuner.inference.quantisation import (
    MAX_QUOTED_CHARACTERS,
    Scales,
    expert_format,
    has_fp8_cache,
    weight_format,
)

_TOP_K_NAMES = ("num_experts_per_tok", "experts_per_token", "num_experts_per_token", "top_k_experts", "moe_k")
"""The names that architectures give to the number of experts that each token is routed to."""


@dataclass(frozen=True)
class Experts:
    """A model's mixture-of-experts layer, before it is divided among GPUs."""

    routed: int
    shared: int
    """The shared experts of the same sizes as the routed ones, which an engine may run in the same kernel."""
    top_k: int
    """How many routed experts each token visits."""
    hidden: int
    """The size of an expert's input, which some models make smaller than the hidden state."""
    width: int
    """The intermediate size of an expert."""
    dtype: str
    """The data type of the activations: bf16 or fp16."""
    quantisation: str = ""
    """fp8_w8a8, int8_w8a8 or int8_w8a16, or the checkpoint's word for any other. Empty for none."""
    scales: Scales = ""
    """What one scale of the weights covers: a `tensor`, a `channel`, or a block of this shape."""
    gated: bool = True
    """Whether the first product also computes a gate, and so is twice as wide."""


def read_transformer(path: Path) -> Transformer:
    """Describe the model of a config.json, of its folder, or of a name on the Hub."""
    config = read_config(path)
    if config.architecture not in ARCHITECTURES:
        raise InputError(
            f"the architecture {config.architecture:.40} is not modelled. "
            f"These are: {', '.join(ARCHITECTURES)}."
        )
    model = _dense_model(config)
    model = _with_windows(model, config)
    model = _with_experts(model, config)
    return _with_formats(model, config)


def read_experts(path: Path) -> Experts:
    """Describe a model's expert layer. Any architecture will do that has the usual names for the sizes."""
    config = read_config(path)
    routed = config.size(*EXPERT_COUNT_NAMES, default=0)
    if not routed:
        raise InputError(
            f"{config.path} is of a dense model: it has no {' or '.join(EXPERT_COUNT_NAMES)}. "
            "Give the config.json of a mixture of experts."
        )
    quantisation, scales = _expert_format(config)
    width = config.size("moe_intermediate_size", "intermediate_size")
    latent_size = config.size("moe_latent_size", default=0)
    shared_are_alike = (
        not latent_size and config.size("moe_shared_expert_intermediate_size", default=width) == width
    )
    activation = config.values.get("mlp_hidden_act", config.values.get("hidden_act"))
    return Experts(
        routed=routed,
        shared=config.size("n_shared_experts", default=0) if shared_are_alike else 0,
        top_k=_top_k(config, routed),
        hidden=latent_size or config.size("hidden_size"),
        width=width,
        dtype=_activation_dtype(config),
        quantisation=quantisation,
        scales=scales,
        gated=not (config.architecture.startswith("nemotron_h") or activation == "relu2"),
    )


def _dense_model(config: CheckpointConfig) -> Transformer:
    """Read the sizes that every model has, and the kind of its attention."""
    traits = ARCHITECTURES[config.architecture]  # It also holds a few facts that no config states.
    hidden = config.size("hidden_size", "n_embd")
    heads = config.size("num_attention_heads", "n_head")
    default_width = 4 * hidden if config.architecture == "gpt2" else None
    model = Transformer(
        layers=config.size("num_hidden_layers", "n_layer"),
        hidden=hidden,
        heads=heads,
        kv_heads=config.size("num_key_value_heads", default=heads),
        head_dim=config.size("head_dim", default=hidden // heads),
        width=config.size("intermediate_size", "ffn_dim", "n_inner", default=default_width),
        vocabulary=config.size("vocab_size"),
        tied=bool(config.values.get("tie_word_embeddings")),
        gated=traits.get("gated", Transformer.gated),
        norms=traits.get("norms", Transformer.norms),
        normed_heads=traits.get("normed_heads", Transformer.normed_heads),
    )
    if "kv_lora_rank" in traits:
        latent = LatentAttention(
            query_rank=config.size("q_lora_rank", default=0),
            rank=config.size("kv_lora_rank"),
            rotary_dim=config.size("qk_rope_head_dim"),
            value_dim=config.size("v_head_dim"),
        )
        return replace(model, latent=latent, kv_heads=1, head_dim=config.size("qk_nope_head_dim"))
    if heads % model.kv_heads:
        raise InputError(
            f"{config.path}: {heads} heads cannot share {model.kv_heads} key heads. Correct one."
        )
    return model


def _with_windows(model: Transformer, config: CheckpointConfig) -> Transformer:
    """Add the sliding window, if any layer attends through one."""
    window = config.size("sliding_window", default=0)
    windowed_layers = _count_windowed_layers(config, model.layers)
    if window and windowed_layers:
        return replace(model, window=window, windowed_layers=windowed_layers)
    return model


def _count_windowed_layers(config: CheckpointConfig, layers: int) -> int:
    """Count the layers that would use a sliding window. Configs have three ways to say which they are."""
    layer_types = config.values.get("layer_types")
    if isinstance(layer_types, list):
        return min(layers, layer_types.count("sliding_attention"))
    full_layer_period = config.size("sliding_window_pattern", default=0)
    if full_layer_period:
        return layers - layers // full_layer_period
    if config.values.get("use_sliding_window", True):
        first_full_layers = config.size("max_window_layers", default=0)
        return max(0, layers - first_full_layers)
    return 0


def _with_experts(model: Transformer, config: CheckpointConfig) -> Transformer:
    """Add the mixture-of-experts layers, if the model has any."""
    experts = config.size(*EXPERT_COUNT_NAMES, default=0)
    if not experts:
        return model
    if config.size("moe_latent_size", default=0):
        raise InputError(f"{config.path}: experts with a moe_latent_size are not modelled in a whole model.")
    top_k = _top_k(config, experts)
    width = config.size("moe_intermediate_size", "intermediate_size")

    dense_layers = config.size("first_k_dense_replace", default=0)
    listed_dense_layers = config.values.get("mlp_only_layers")
    if isinstance(listed_dense_layers, list):
        dense_layers += len(listed_dense_layers)
    sparse_layers = model.layers // config.size("decoder_sparse_step", default=1)

    # A config gives either the width of one large shared expert, or a number of the usual width.
    shared_width = config.size("shared_expert_intermediate_size", default=0)
    shared_width += width * config.size("n_shared_experts", default=0)
    return replace(
        model,
        experts=experts,
        top_k=top_k,
        expert_width=width,
        expert_layers=max(0, sparse_layers - dense_layers),
        shared_width=shared_width,
    )


def _top_k(config: CheckpointConfig, experts: int) -> int:
    top_k = config.size(*_TOP_K_NAMES)
    if top_k > experts:
        raise InputError(f"{config.path}: a token cannot visit {top_k} of {experts} experts. Correct one.")
    return top_k


def _with_formats(model: Transformer, config: CheckpointConfig) -> Transformer:
    """Add the number formats of the activations, the weights and the KV cache."""
    dtype = _activation_dtype(config)
    weights = weight_format(config.scheme) if config.scheme else dtype
    expert_dtype = _stated_expert_dtype(config)
    if expert_dtype and not weights.startswith(expert_dtype):
        raise InputError(
            f"{config.path}: experts in {expert_dtype} beside other weights in {weights} are not "
            "modelled. Remove expert_dtype, and choose one format with --weights."
        )
    # MXFP4 checkpoints, and four-bit ones of models with latent attention, narrow only the experts.
    spares_dense_weights = weights == "mxfp4" or (model.latent is not None and weights in ("fp4", "int4"))
    return replace(
        model,
        dtype=dtype,
        weights=weights,
        only_experts_quantized=spares_dense_weights and model.experts > 0,
        kv_dtype="fp8" if has_fp8_cache(config.scheme) else "",
    )


def _activation_dtype(config: CheckpointConfig) -> str:
    """Return bf16 or fp16. A checkpoint of 32-bit floats counts as fp16, since engines serve it so."""
    stated = str(config.values.get("dtype", config.values.get("torch_dtype", "bf16")))
    if stated not in DTYPE_NAMES:
        raise InputError(f"{config.path}: the dtype {stated:.40} is not modelled. Use bfloat16 or float16.")
    return "bf16" if DTYPE_NAMES[stated] == "bf16" else "fp16"


def _expert_format(config: CheckpointConfig) -> tuple[str, Scales]:
    """Return the fields `quantisation` and `scales` of `Experts`. A stated dtype overrides the scheme's."""
    quantisation, scales = expert_format(config.scheme, str(config.path))
    stated = _stated_expert_dtype(config)
    if not stated or quantisation.startswith(stated):
        return quantisation, scales
    if stated in ("bf16", "fp16"):
        return "", ""
    if stated == "fp8":
        return "fp8_w8a8", ""
    return stated, ""


def _stated_expert_dtype(config: CheckpointConfig) -> str:
    """Return the config's `expert_dtype`, or an empty string if the experts have no separate one."""
    default = "fp4" if config.architecture == "deepseek_v4" else ""
    stated = str(config.values.get("expert_dtype", default)).lower()
    return DTYPE_NAMES.get(stated, stated[:MAX_QUOTED_CHARACTERS])

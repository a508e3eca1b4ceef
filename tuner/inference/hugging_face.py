"""Reads a model's shape from its Hugging Face `config.json`."""

import json
import re
import tomllib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from collectors.errors import InputError
from collectors.io.text import read_text
from collectors.records.dtypes import DTYPE_NAMES
from perfmodel.operators.transformer import LatentAttention, Transformer
from tuner.inference.quantisation import SCHEME_FILES, Scales, Scheme, expert_format, weight_format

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
    """Those of the same sizes as the routed ones, which an engine may run in the same kernel."""
    top_k: int
    hidden: int
    """The size of an expert's input, which some models make smaller than the hidden state."""
    width: int
    dtype: str
    """Of the activations: bf16 or fp16."""
    quantisation: str = ""
    """fp8_w8a8, int8_w8a8 or int8_w8a16, or the checkpoint's own word for any other. Empty for none."""
    scales: Scales = ""
    """What one scale of the weights covers: a `tensor`, a `channel`, or a block of this shape."""
    gated: bool = True
    """Whether the first product also computes a gate, and so is twice as wide."""


class _Config:
    def __init__(self, path: Path, values: dict[str, Any], scheme: Scheme) -> None:
        self.path = path
        self.values = {name: value for name, value in values.items() if value is not None}
        self.scheme = scheme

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
    quantisation, scales = _expert_format(config)
    width = config.size("moe_intermediate_size", "intermediate_size")
    latent_size = config.size("moe_latent_size", default=0)
    can_fuse_shared = (
        not latent_size and config.size("moe_shared_expert_intermediate_size", default=width) == width
    )
    activation = config.values.get("mlp_hidden_act", config.values.get("hidden_act"))
    return Experts(
        routed=routed,
        shared=config.size("n_shared_experts", default=0) if can_fuse_shared else 0,
        top_k=_top_k(config, routed),
        hidden=latent_size or config.size("hidden_size"),
        width=width,
        dtype=_activation_dtype(config),
        quantisation=quantisation,
        scales=scales,
        gated=not (_kind(config.values).startswith("nemotron_h") or activation == "relu2"),
    )


def _kind(values: dict[str, Any]) -> str:
    kind = str(values.get("model_type", "(no model_type)")).strip().lower()
    return _SAME_AS.get(kind, kind)


def _read_config(path: Path) -> _Config:
    """A config.json, or that of a folder or a name on the Hub. Of a multimodal model, the language part."""
    is_on_hub = (
        not path.exists()
        and bool(re.fullmatch(r"\w[\w-]*/\w[\w.-]*(?<!\.json)", str(path)))
        and not path.parent.exists()
    )
    file = path / "config.json" if is_on_hub or path.is_dir() else path
    document = _read_json(file, is_on_hub)
    if not isinstance(language := document.get("text_config") or {}, dict):
        raise InputError(f"{file}: text_config is not a JSON object. Give a Hugging Face config.json.")
    given = document | language
    defaults = dict(ARCHITECTURES.get(_kind(given), {}))
    for name in (*_MAIN_SIZES * (not language), *_EXPERTS * any(name in given for name in _EXPERTS)):
        defaults.pop(name, None)
    scheme = (
        given.get("quantization_config")
        or document.get("quantization_config")
        or given.get("compression_config")
    )
    if not isinstance(scheme, dict):
        scheme = _scheme_beside(file, is_on_hub)
    return _Config(file, defaults | given, scheme)


def _scheme_beside(file: Path, is_on_hub: bool) -> Scheme:
    """Return the scheme that a quantiser left in a file of its own, or an empty one."""
    for name, restate in SCHEME_FILES.items() if file.name == "config.json" else ():
        sibling = file.with_name(name)
        if (is_on_hub or sibling.exists()) and (document := _read_json(sibling, is_on_hub)):
            return restate(document)
    return {}


def _read_json(file: Path, is_on_hub: bool) -> dict[str, Any]:
    """Read a checkpoint's file. One that the Hub lacks is empty, unless it is the config.json."""
    if not (local := _download(file) if is_on_hub else file):
        return {}
    text = read_text(local, "model config", MAX_BYTES, "Is it the right file?")
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{file} is not valid JSON ({error}). Give a Hugging Face {_role(file)}.") from None
    if not isinstance(document, dict):
        raise InputError(f"{file} is not a JSON object. Give a Hugging Face {_role(file)}.")
    return document


def _role(file: Path) -> str:
    return file.name if file.name in SCHEME_FILES else "config.json"


def _download(file: Path) -> Path | None:
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError

    try:
        return Path(hf_hub_download(str(file.parent), file.name))
    except Exception as error:  # Its own errors, and those of whichever HTTP client it uses.
        if isinstance(error, EntryNotFoundError) and file.name in SCHEME_FILES:
            return None
        cause = f"{type(error).__name__}: {str(error).strip().splitlines()[0][:120]}"
        raise InputError(
            f"{file.parent} is no file, and the Hugging Face Hub gave no {file.name} for it ({cause}). "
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
    if config.size("moe_latent_size", default=0):
        raise InputError(f"{config.path}: experts with a moe_latent_size are not modelled in a whole model.")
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
    dtype = _activation_dtype(config)
    scheme = config.scheme
    weights = weight_format(scheme) if scheme else dtype
    if not weights.startswith(_expert_dtype(config)):
        raise InputError(
            f"{config.path}: experts in {_expert_dtype(config)} beside other weights in {weights} are not "
            "modelled. Remove expert_dtype, and choose one format with --weights."
        )
    only_experts = weights == "mxfp4" or (bool(model.latent) and weights in ("fp4", "int4"))
    cache = scheme.get("kv_cache_scheme")
    return replace(
        model,
        dtype=dtype,
        weights=weights,
        only_experts_quantized=only_experts and bool(model.experts),
        kv_dtype="fp8" * (isinstance(cache, dict) and cache.get("num_bits") == 8),
    )


def _expert_format(config: _Config) -> tuple[str, Scales]:
    """Return the fields `quantisation` and `scales` of `Experts`. `expert_dtype` overrides the scheme."""
    quantisation, scales = expert_format(config.scheme, str(config.path))
    stated = _expert_dtype(config)
    if not stated or quantisation.startswith(stated):
        return quantisation, scales
    if stated in ("bf16", "fp16"):
        return "", ""
    return "fp8_w8a8" if stated == "fp8" else stated, ""


def _expert_dtype(config: _Config) -> str:
    unstated = "fp4" if _kind(config.values) == "deepseek_v4" else ""
    stated = str(config.values.get("expert_dtype", unstated)).lower()
    return DTYPE_NAMES.get(stated, stated[:40])

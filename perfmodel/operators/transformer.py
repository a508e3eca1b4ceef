"""A decoder-only transformer as the operators that a serving engine runs, and the memory that it needs."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from hardware_specs import GpuSpec
from perfmodel.operators.operator import BYTES, STORED_BYTES, Operator

WEIGHT_FORMATS = ("bf16", "fp16", "fp8", "fp8_block", "int8", "fp4", "mxfp4", "int4", "w8a16")
_WEIGHTS_ONLY = {"int4": "int4", "w8a16": "int8"}
"""The formats whose arithmetic stays in 16 bits, with what they store."""

Calls = Iterator[tuple[str, Operator, int]]
"""A name, an operator and its number of calls."""


@dataclass(frozen=True)
class LatentAttention:
    """DeepSeek's: all heads share one compressed key and value for each token."""

    query_rank: int
    """0 if queries are not compressed."""
    rank: int
    rotary_dim: int
    value_dim: int


@dataclass(frozen=True, kw_only=True)
class Transformer:
    layers: int
    hidden: int
    heads: int
    kv_heads: int
    head_dim: int
    width: int
    """The intermediate size of a dense feed-forward block."""
    vocabulary: int
    dtype: str = "bf16"
    weights: str = "bf16"
    """One of `WEIGHT_FORMATS`."""
    kv_dtype: str = ""
    gated: bool = True
    tied: bool = False
    norms: int = 2
    """Normalisations per layer."""
    normed_heads: bool = False
    window: int = 0
    windowed_layers: int = 0
    expert_layers: int = 0
    experts: int = 0
    top_k: int = 0
    expert_width: int = 0
    shared_width: int = 0
    """The intermediate size of the shared experts, which every token visits."""
    only_experts_quantized: bool = False
    latent: LatentAttention | None = None

    def with_weights(self, weights: str) -> "Transformer":
        """Four-bit checkpoints of some models narrow only the experts. fp8 keeps a checkpoint's blocks."""
        only_experts = "4" in weights and (self.only_experts_quantized or bool(self.latent and self.experts))
        return replace(
            self,
            weights="fp8_block" if (weights, self.weights) == ("fp8", "fp8_block") else weights,
            dtype=weights if weights in ("bf16", "fp16") else self.dtype,
            only_experts_quantized=only_experts,
        )

    def unpacked_on(self, gpu: GpuSpec) -> "Transformer":
        """MXFP4 is multiplied as it is where the GPU can, and else unpacked to 16 bits."""
        native = "fp4" if gpu.peak_tflops("fp4") else "int4"
        return replace(self, weights=self.weights.replace("mxfp4", native))

    def served_on(self, gpu: GpuSpec) -> "Transformer":
        """An engine does the same with any narrow float."""
        if self.weights.startswith("fp8") and not gpu.peak_tflops("fp8"):
            return replace(self, weights="w8a16")
        return replace(self, weights="mxfp4" if self.weights == "fp4" else self.weights).unpacked_on(gpu)


@dataclass(frozen=True)
class EngineStep:
    """One pass through the model. Lengths are means over the requests, so they need not be whole."""

    decodes: bool
    requests: float
    context: float
    windowed_context: float
    """The context length that a sliding-window layer reads when decoding."""
    sampled: float
    """The number of requests that sample a token."""

    @property
    def tokens(self) -> float:
        return self.requests * (1 if self.decodes else self.context)


@dataclass(frozen=True)
class Shard:
    """One GPU's part of a model."""

    model: Transformer
    tp: int = 1
    pp: int = 1
    dp: int = 1
    """Groups of `tp` GPUs with requests of their own. The experts are spread over all the groups."""
    ep: bool = False
    """Whether a GPU holds whole experts, rather than a slice of each."""

    @property
    def gpus(self) -> int:
        return self.tp * self.pp * self.dp

    @property
    def heads(self) -> int:
        return self.model.heads // self.tp

    @property
    def kv_heads(self) -> int:
        return math.ceil(self.model.kv_heads / self.tp)

    def operators(self, step: EngineStep) -> Calls:
        """Those of one step, over all pipeline stages."""
        tokens = max(1, round(step.tokens))
        yield from self.dense_operators(tokens)
        yield from self.attention_operators(step)
        yield from self.expert_operators(tokens * self.dp)
        yield from self.head_operators(max(1, round(step.sampled)))

    def dense_operators(self, tokens: int) -> Calls:
        model, layers = self.model, self.model.layers
        rows = Operator("elementwise", model.dtype, m=tokens)
        yield "embedding", replace(rows, n=model.hidden), 1
        yield "norm", replace(rows, op="rms_norm", n=model.hidden, inputs=2), model.norms * layers + 1
        *projections, (outputs, inputs) = self._attention_weights
        yield from (("qkv", self._product(tokens, *sizes), layers) for sizes in projections)
        for heads in (self.heads, self.kv_heads):
            yield (
                "norm",
                replace(rows, n=heads * model.head_dim),
                layers * bool(model.normed_heads or model.latent),
            )
        rotary_dim = model.latent.rotary_dim if model.latent else model.head_dim
        yield "rope", replace(rows, n=(self.heads + self.kv_heads) * rotary_dim), layers
        yield "attention output", self._product(tokens, outputs, inputs), layers
        yield from self._feed_forward(tokens, model.width, layers - model.expert_layers)
        if model.expert_layers:
            yield "router", replace(rows, op="gemm", n=model.experts, k=model.hidden), model.expert_layers
            yield from self._feed_forward(tokens, model.shared_width, model.expert_layers)
        collective = replace(rows, op="all_reduce", n=model.hidden, gpus=self.tp)
        yield "all-reduce", collective, (2 * layers + 1) * (self.tp > 1)
        yield "pipeline", replace(collective, op="send", gpus=2), self.pp - 1

    def attention_operators(self, step: EngineStep) -> Calls:
        yield "attention", self._attention(step, 0), self.model.layers - self.model.windowed_layers
        yield "attention", self._attention(step, self.model.window), self.model.windowed_layers

    def expert_operators(self, tokens: int) -> Calls:
        """For the tokens of all data-parallel groups."""
        model, gpus = self.model, self.tp * self.dp
        if not model.expert_layers:
            return
        sharing, width = (gpus, model.expert_width) if self.ep else (1, math.ceil(model.expert_width / gpus))
        moe = replace(self._weighted("moe"), experts=model.experts / sharing, top_k=model.top_k / sharing)
        yield "experts", replace(moe, tokens=tokens, hidden=model.hidden, width=width), model.expert_layers
        sent = math.ceil(tokens * (min(model.top_k, gpus) / gpus if self.ep else 1))
        exchange = Operator("all_to_all", model.dtype, m=sent, n=model.hidden, gpus=gpus)
        yield "all-to-all", exchange, 2 * model.expert_layers * (self.dp > 1)

    def head_operators(self, sampled: int) -> Calls:
        model = self.model
        logits = Operator("elementwise", model.dtype, m=sampled, n=model.vocabulary)
        yield (
            "head",
            replace(logits, op="gemm", n=self._share(model.vocabulary), k=model.hidden, cached=False),
            1,
        )
        yield "all-gather", replace(logits, op="all_gather", gpus=self.tp), int(self.tp > 1)
        yield "sampling", logits, 2

    def weight_bytes(self) -> float:
        """The bytes of weights on one GPU of the largest pipeline stage."""
        model, projections = self.model, 3 if self.model.gated else 2
        attention = sum(map(math.prod, self._attention_weights)) / model.hidden * model.layers
        widths = model.width * (model.layers - model.expert_layers) + model.shared_width * model.expert_layers
        experts = 3 * model.experts * model.expert_width * model.expert_layers / self.tp / self.dp
        stored_bytes = STORED_BYTES[_WEIGHTS_ONLY.get(model.weights, model.weights)]
        dense_bytes = BYTES[model.dtype] if model.only_experts_quantized else stored_bytes
        columns_bytes = (attention + projections * widths / self.tp) * dense_bytes
        columns_bytes += experts * stored_bytes + 2 * model.experts * model.expert_layers
        tables = 1 if model.tied or self.pp > 1 else 2
        tables_bytes = tables * self._share(model.vocabulary) * BYTES[model.dtype]
        return model.hidden * (columns_bytes * self._stage_share + tables_bytes)

    def cache_bytes(self, tokens: float, windowed_tokens: float) -> float:
        model, latent = self.model, self.model.latent
        kept = tokens * (model.layers - model.windowed_layers) + windowed_tokens * model.windowed_layers
        width = latent.rank + latent.rotary_dim if latent else 2 * self.kv_heads * model.head_dim
        return kept * self._stage_share * width * BYTES[model.kv_dtype or model.dtype]

    def activation_bytes(self, step: EngineStep) -> float:
        model = self.model
        experts_width = model.top_k * (3 * model.expert_width / self.tp + model.hidden)
        width = 4 * model.hidden + max(3 * model.width / self.tp, experts_width)
        return step.tokens * width * BYTES[model.dtype] + 6 * step.sampled * model.vocabulary

    @property
    def _stage_share(self) -> float:
        return math.ceil(self.model.layers / self.pp) / self.model.layers

    @property
    def _attention_weights(self) -> list[tuple[int, int]]:
        """The outputs and inputs of each projection. The last is the one that follows attention."""
        model, heads, dim = self.model, self.heads, self.model.head_dim
        if not (latent := model.latent):
            return [((heads + 2 * self.kv_heads) * dim, model.hidden), (model.hidden, heads * dim)]
        return [
            (latent.query_rank + latent.rank + latent.rotary_dim, model.hidden),
            (heads * (dim + latent.rotary_dim), latent.query_rank or model.hidden),
            (heads * dim, latent.rank),
            (heads * latent.value_dim, latent.rank),
            (model.hidden, heads * latent.value_dim),
        ]

    def _share(self, size: int) -> int:
        return math.ceil(size / self.tp)

    def _weighted(self, op: str, quantized: bool = True) -> Operator:
        model = self.model
        weights = model.weights if quantized else model.dtype
        if weights in _WEIGHTS_ONLY:
            return Operator(op, model.dtype, _WEIGHTS_ONLY[weights], cached=False)
        return Operator(op, weights, quantize=BYTES[weights] < 2, cached=False)

    def _product(self, m: int, n: int, k: int) -> Operator:
        return replace(self._weighted("gemm", not self.model.only_experts_quantized), m=m, n=n, k=k)

    def _feed_forward(self, tokens: int, width: int, layers: int) -> Calls:
        model, width, inputs = self.model, self._share(width), 2 if self.model.gated else 1
        if width:
            yield "feed-forward", self._product(tokens, inputs * width, model.hidden), layers
            yield "activation", Operator("elementwise", model.dtype, m=tokens, n=width, inputs=inputs), layers
            yield "feed-forward", self._product(tokens, model.hidden, width), layers

    def _attention(self, step: EngineStep, window: int) -> Operator:
        """Latent attention is described by the usual kind with as many bytes and products."""
        model, heads, kv_heads, dim = self.model, self.heads, self.kv_heads, self.model.head_dim
        if (latent := model.latent) and step.decodes:
            heads, dim = 2 * heads, (latent.rank + latent.rotary_dim) // 2
        elif latent:
            kv_heads, dim = heads, (dim + latent.rotary_dim + latent.value_dim) // 2
        return Operator(
            *("attention_decode" if step.decodes else "attention_prefill", model.dtype, model.kv_dtype),
            cached=not step.decodes,
            batch=step.requests,
            tokens=round(step.windowed_context if window and step.decodes else step.context),
            heads=heads,
            kv_heads=kv_heads,
            head_dim=dim,
            window=0 if step.decodes else window,
        )

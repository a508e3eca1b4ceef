"""A decoder-only transformer as the operators that a serving engine runs, and the memory that it needs."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from perfmodel.operators.operator import BYTES, STORED_BYTES, Operator

WEIGHT_FORMATS = ("bf16", "fp16", "fp8", "fp8_block", "int8", "fp4", "int4")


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
    """One of `WEIGHT_FORMATS`. With `int4`, the arithmetic stays in `dtype`."""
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
    """One GPU's part of a model, under tensor and pipeline parallelism."""

    model: Transformer
    tp: int = 1
    pp: int = 1

    @property
    def heads(self) -> int:
        return self.model.heads // self.tp

    @property
    def kv_heads(self) -> int:
        return math.ceil(self.model.kv_heads / self.tp)

    def operators(self, step: EngineStep) -> Iterator[tuple[str, Operator, int]]:
        """Yield a name, an operator and a call count for one step, over all pipeline stages."""
        model, tokens = self.model, max(1, round(step.tokens))
        plain = Operator("elementwise", model.dtype)
        rows, layers = replace(plain, m=tokens), model.layers
        rotary_width = (self.heads + self.kv_heads) * model.head_dim
        yield "embedding", replace(rows, n=model.hidden), 1
        yield "norm", replace(rows, op="rms_norm", n=model.hidden, inputs=2), model.norms * layers + 1
        yield (
            "qkv",
            self._product(tokens, rotary_width + self.kv_heads * model.head_dim, model.hidden),
            layers,
        )
        for heads in (self.heads, self.kv_heads):
            yield "norm", replace(rows, n=heads * model.head_dim), layers * model.normed_heads
        yield "rope", replace(rows, n=rotary_width), layers
        yield "attention", self._attention(step, 0), layers - model.windowed_layers
        yield "attention", self._attention(step, model.window), model.windowed_layers
        yield "attention output", self._product(tokens, model.hidden, self.heads * model.head_dim), layers
        yield from self._feed_forward(tokens, model.width, layers - model.expert_layers)
        if model.expert_layers:
            yield "router", replace(rows, op="gemm", n=model.experts, k=model.hidden), model.expert_layers
            yield "experts", self._experts(tokens), model.expert_layers
            yield from self._feed_forward(tokens, model.shared_width, model.expert_layers)
        collective = replace(rows, op="all_reduce", n=model.hidden, gpus=self.tp)
        yield "all-reduce", collective, (2 * layers + 1) * (self.tp > 1)
        yield "pipeline", replace(collective, op="send", gpus=2), self.pp - 1
        logits = replace(plain, m=max(1, round(step.sampled)), n=model.vocabulary)
        head = replace(logits, op="gemm", n=self._share(model.vocabulary), k=model.hidden, cached=False)
        yield "head", head, 1
        yield "all-gather", replace(logits, op="all_gather", gpus=self.tp), int(self.tp > 1)
        yield "sampling", logits, 2

    def weight_bytes(self) -> float:
        """The bytes of weights on one GPU of the largest pipeline stage."""
        model, projections = self.model, 3 if self.model.gated else 2
        attention = 2 * (self.heads + self.kv_heads) * model.head_dim * model.layers
        widths = model.width * (model.layers - model.expert_layers) + model.shared_width * model.expert_layers
        experts = 3 * model.experts * model.expert_width * model.expert_layers / self.tp
        dense_bytes = STORED_BYTES[model.dtype if model.only_experts_quantized else model.weights]
        columns_bytes = (attention + projections * widths / self.tp) * dense_bytes
        columns_bytes += experts * STORED_BYTES[model.weights] + 2 * model.experts * model.expert_layers
        tables = 1 if model.tied or self.pp > 1 else 2
        tables_bytes = tables * self._share(model.vocabulary) * BYTES[model.dtype]
        return model.hidden * (columns_bytes * self._stage_share + tables_bytes)

    def cache_bytes(self, tokens: float, windowed_tokens: float) -> float:
        model = self.model
        kept = tokens * (model.layers - model.windowed_layers) + windowed_tokens * model.windowed_layers
        elements = 2 * kept * self._stage_share * self.kv_heads * model.head_dim
        return elements * BYTES[model.kv_dtype or model.dtype]

    def activation_bytes(self, step: EngineStep) -> float:
        model = self.model
        experts_width = model.top_k * (3 * model.expert_width / self.tp + model.hidden)
        width = 4 * model.hidden + max(3 * model.width / self.tp, experts_width)
        return step.tokens * width * BYTES[model.dtype] + 6 * step.sampled * model.vocabulary

    @property
    def _stage_share(self) -> float:
        return math.ceil(self.model.layers / self.pp) / self.model.layers

    def _share(self, size: int) -> int:
        return math.ceil(size / self.tp)

    def _weighted(self, op: str, quantized: bool = True) -> Operator:
        model = self.model
        weights = model.weights if quantized else model.dtype
        if weights == "int4":
            return Operator(op, model.dtype, "int4", cached=False)
        return Operator(op, weights, quantize=BYTES[weights] < 2, cached=False)

    def _product(self, m: int, n: int, k: int) -> Operator:
        return replace(self._weighted("gemm", not self.model.only_experts_quantized), m=m, n=n, k=k)

    def _experts(self, tokens: int) -> Operator:
        model, width = self.model, self._share(self.model.expert_width)
        moe = replace(self._weighted("moe"), experts=model.experts, top_k=model.top_k)
        return replace(moe, tokens=tokens, hidden=model.hidden, width=width)

    def _feed_forward(self, tokens: int, width: int, layers: int) -> Iterator[tuple[str, Operator, int]]:
        model, width, inputs = self.model, self._share(width), 2 if self.model.gated else 1
        if width:
            yield "feed-forward", self._product(tokens, inputs * width, model.hidden), layers
            yield "activation", Operator("elementwise", model.dtype, m=tokens, n=width, inputs=inputs), layers
            yield "feed-forward", self._product(tokens, model.hidden, width), layers

    def _attention(self, step: EngineStep, window: int) -> Operator:
        model = self.model
        return Operator(
            *("attention_decode" if step.decodes else "attention_prefill", model.dtype, model.kv_dtype),
            cached=not step.decodes,
            batch=step.requests,
            tokens=round(step.windowed_context if window and step.decodes else step.context),
            heads=self.heads,
            kv_heads=self.kv_heads,
            head_dim=model.head_dim,
            window=0 if step.decodes else window,
        )

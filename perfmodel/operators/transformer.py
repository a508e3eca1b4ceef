"""Describes a decoder-only language model as the operators that an engine runs, and as memory.

A `Transformer` is the model's shape, and a `Shard` is one GPU's part of it. An engine works in *steps*, each
of which is one pass through the model. A step either *prefills* (takes in the tokens of prompts) or *decodes*
(makes one more token for each request, from the keys and values of earlier tokens in the *KV cache*).
`Shard.operators` lists a step's operator calls, and `tuner.inference` forecasts and sums their times.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from hardware_specs import GpuSpec
from perfmodel.operators.operator import BYTES, STORED_BYTES, Operator

WEIGHT_FORMATS = ("bf16", "fp16", "fp8", "fp8_block", "int8", "fp4", "mxfp4", "int4", "w8a16")
_WEIGHTS_ONLY = {"int4": "int4", "w8a16": "int8"}
"""The formats whose arithmetic stays in 16 bits, with the data type that they store."""
GATED_MATRICES = 3
"""A gated feed-forward block, such as an expert, has a gate, an up and a down projection."""
ROUTER_WEIGHT_BYTES = 2
LOGIT_BYTES = 6
"""The memory that sampling takes for each word of the vocabulary: a 16-bit logit and a 32-bit copy."""
LIVE_HIDDEN_STATES = 4
"""How many tensors of the hidden size are taken to be alive at once for each token."""


class StepCall(NamedTuple):
    """An operator that a step calls, and how often."""

    name: str
    """The part of the model that makes the call, as a breakdown of the time shows it."""
    operator: Operator
    repeats: int
    """At least 1."""


class _Projection(NamedTuple):
    """The shape of a weight matrix."""

    outputs: int
    inputs: int


@dataclass(frozen=True)
class LatentAttention:
    """The sizes of DeepSeek's attention, in which all heads share one compressed key and value per token."""

    query_rank: int
    """The size of a compressed query, or 0 if queries are not compressed."""
    rank: int
    """The size of the compressed key and value."""
    rotary_dim: int
    """The size of the part of a key that carries its position, which is not compressed."""
    value_dim: int
    """The size of one head's value, once it is expanded."""


@dataclass(frozen=True, kw_only=True)
class Transformer:
    """The shape and number formats of a decoder-only language model."""

    layers: int
    hidden: int
    heads: int
    kv_heads: int
    head_dim: int
    width: int
    """The intermediate size of a dense feed-forward block."""
    vocabulary: int
    dtype: str = "bf16"
    """The data type of the activations."""
    weights: str = "bf16"
    """One of `WEIGHT_FORMATS`."""
    kv_dtype: str = ""
    """The data type of the KV cache, if it is narrower than `dtype`."""
    gated: bool = True
    """Whether a dense feed-forward block has a gate beside its up projection."""
    tied: bool = False
    """Whether the output head shares the weights of the embedding."""
    norms: int = 2
    """Normalisations per layer."""
    normed_heads: bool = False
    """Whether queries and keys are normalised too."""
    window: int = 0
    windowed_layers: int = 0
    """How many layers attend only to the last `window` tokens."""
    expert_layers: int = 0
    """How many layers have a mixture of experts in place of a dense feed-forward block."""
    experts: int = 0
    top_k: int = 0
    """How many experts each token is routed to."""
    expert_width: int = 0
    shared_width: int = 0
    """The intermediate size of the shared experts, which every token visits."""
    only_experts_quantized: bool = False
    """Whether `weights` applies to the routed experts alone, with all else in `dtype`."""
    latent: LatentAttention | None = None

    def with_weights(self, weights: str) -> "Transformer":
        """Return the model with its weights in another format.

        Four-bit checkpoints of some models narrow only the experts. fp8 keeps a checkpoint's block scales.
        """
        spares_dense_weights = self.only_experts_quantized or bool(self.latent and self.experts)
        has_four_bits = "4" in weights
        if weights == "fp8" and self.weights == "fp8_block":
            weights = "fp8_block"
        return replace(
            self,
            weights=weights,
            dtype=weights if weights in ("bf16", "fp16") else self.dtype,
            only_experts_quantized=has_four_bits and spares_dense_weights,
        )

    def unpacked_on(self, gpu: GpuSpec) -> "Transformer":
        """Resolve MXFP4 weights: a GPU with fp4 multiplies them as they are, and others unpack to 16 bits."""
        if self.weights != "mxfp4":
            return self
        return replace(self, weights="fp4" if gpu.peak_tflops("fp4") else "int4")

    def served_on(self, gpu: GpuSpec) -> "Transformer":
        """Resolve the weights as a serving engine does, which unpacks any narrow float that the GPU lacks."""
        if self.weights.startswith("fp8") and not gpu.peak_tflops("fp8"):
            return replace(self, weights="w8a16")
        if self.weights == "fp4" and not gpu.peak_tflops("fp4"):
            return replace(self, weights="int4")
        return self.unpacked_on(gpu)


@dataclass(frozen=True)
class EngineStep:
    """A pass through the model. Lengths are means over the requests, so they need not be whole."""

    decodes: bool
    """Whether the step decodes. If not, it prefills."""
    requests: float
    context: float
    """The tokens that a request has in the cache when it decodes, or in its prompt when it prefills."""
    windowed_context: float
    """The context length that a sliding-window layer reads when decoding."""
    sampled: float
    """The number of requests that sample a token."""

    @property
    def tokens(self) -> float:
        """The number of tokens that go through the model's layers."""
        return self.requests if self.decodes else self.requests * self.context


@dataclass(frozen=True)
class Shard:
    """The part of a model that one GPU holds, under a given way to split the model among GPUs."""

    model: Transformer
    tp: int = 1
    """Tensor parallelism: the GPUs that split each layer."""
    pp: int = 1
    """Pipeline parallelism: the stages that each hold some of the layers."""
    dp: int = 1
    """Data parallelism: groups of `tp` GPUs with separate requests. All groups share the experts."""
    ep: bool = False
    """Expert parallelism: whether a GPU holds whole experts, rather than a slice of each."""

    @property
    def gpus(self) -> int:
        """The number of GPUs that hold the whole model."""
        return self.tp * self.pp * self.dp

    @property
    def heads(self) -> int:
        """The query heads on this GPU."""
        return self.model.heads // self.tp

    @property
    def kv_heads(self) -> int:
        """The key and value heads on this GPU. They are replicated if there are fewer than GPUs."""
        return self._slice_of(self.model.kv_heads)

    def operators(self, step: EngineStep) -> Iterator[StepCall]:
        """Yield all the calls of one step, over all pipeline stages."""
        tokens = max(1, round(step.tokens))
        yield from self.dense_operators(tokens)
        yield from self.attention_operators(step)
        yield from self.expert_operators(tokens * self.dp)
        yield from self.head_operators(max(1, round(step.sampled)))

    def dense_operators(self, tokens: int) -> Iterator[StepCall]:
        """Yield the calls that every token goes through, but for attention and the routed experts."""
        model = self.model
        yield StepCall("embedding", self._elementwise(tokens, model.hidden), 1)
        norm = Operator("rms_norm", model.dtype, m=tokens, n=model.hidden, inputs=2)
        yield StepCall("norm", norm, model.norms * model.layers + 1)
        yield from self._around_attention(tokens)
        yield from self._feed_forward(tokens, model.width, model.layers - model.expert_layers)
        if model.expert_layers:
            router = Operator("gemm", model.dtype, m=tokens, n=model.experts, k=model.hidden)
            yield StepCall("router", router, model.expert_layers)
            yield from self._feed_forward(tokens, model.shared_width, model.expert_layers)
        if self.tp > 1:
            all_reduce = Operator("all_reduce", model.dtype, m=tokens, n=model.hidden, gpus=self.tp)
            yield StepCall("all-reduce", all_reduce, 2 * model.layers + 1)
        if self.pp > 1:
            send = Operator("send", model.dtype, m=tokens, n=model.hidden, gpus=2)
            yield StepCall("pipeline", send, self.pp - 1)

    def attention_operators(self, step: EngineStep) -> Iterator[StepCall]:
        """Yield the attention of the layers that see every token, and of those with a sliding window."""
        model = self.model
        full_layers = model.layers - model.windowed_layers
        if full_layers:
            yield StepCall("attention", self._attention(step, window=0), full_layers)
        if model.windowed_layers:
            yield StepCall("attention", self._attention(step, model.window), model.windowed_layers)

    def expert_operators(self, tokens: int) -> Iterator[StepCall]:
        """Yield the calls of the routed experts. `tokens` counts the tokens of all data-parallel groups."""
        model = self.model
        if not model.expert_layers:
            return
        gpus = self.tp * self.dp
        moe = replace(self._operator_on_weights("moe", model.weights), tokens=tokens, hidden=model.hidden)
        if self.ep:
            moe = replace(
                moe, experts=model.experts / gpus, top_k=model.top_k / gpus, width=model.expert_width
            )
            sent_tokens = math.ceil(tokens * (min(model.top_k, gpus) / gpus))
        else:
            sliced_width = math.ceil(model.expert_width / gpus)
            moe = replace(moe, experts=model.experts, top_k=model.top_k, width=sliced_width)
            sent_tokens = tokens
        yield StepCall("experts", moe, model.expert_layers)
        if self.dp > 1:  # Tokens travel to their experts, and back.
            exchange = Operator("all_to_all", model.dtype, m=sent_tokens, n=model.hidden, gpus=gpus)
            yield StepCall("all-to-all", exchange, 2 * model.expert_layers)

    def head_operators(self, sampled: int) -> Iterator[StepCall]:
        """Yield the calls that turn the last hidden states of `sampled` requests into their next tokens."""
        model = self.model
        words = self._slice_of(model.vocabulary)
        head = Operator("gemm", model.dtype, cached=False, m=sampled, n=words, k=model.hidden)
        yield StepCall("head", head, 1)
        if self.tp > 1:
            gather = Operator("all_gather", model.dtype, m=sampled, n=model.vocabulary, gpus=self.tp)
            yield StepCall("all-gather", gather, 1)
        yield StepCall("sampling", self._elementwise(sampled, model.vocabulary), 2)

    def weight_bytes(self) -> float:
        """Return the bytes of weights on one GPU of the largest pipeline stage."""
        model = self.model
        # Every weight matrix is counted as a number of columns of the hidden size.
        attention_weights = sum(map(math.prod, self._attention_projections))
        attention_columns = attention_weights / model.hidden * model.layers
        dense_layers = model.layers - model.expert_layers
        summed_widths = model.width * dense_layers + model.shared_width * model.expert_layers
        matrices = GATED_MATRICES if model.gated else GATED_MATRICES - 1
        feed_forward_columns = matrices * summed_widths / self.tp
        all_expert_columns = GATED_MATRICES * model.experts * model.expert_width * model.expert_layers
        expert_columns = all_expert_columns / self.tp / self.dp
        router_columns = model.experts * model.expert_layers
        vocabulary_tables = 1 if model.tied or self.pp > 1 else 2  # The embedding, and the output head.
        vocabulary_columns = vocabulary_tables * self._slice_of(model.vocabulary)

        stored_bytes = STORED_BYTES[_WEIGHTS_ONLY.get(model.weights, model.weights)]
        dense_bytes = BYTES[model.dtype] if model.only_experts_quantized else stored_bytes
        layers_row_bytes = (attention_columns + feed_forward_columns) * dense_bytes
        layers_row_bytes += expert_columns * stored_bytes + router_columns * ROUTER_WEIGHT_BYTES
        return model.hidden * (layers_row_bytes * self._stage_share + vocabulary_columns * BYTES[model.dtype])

    def cache_bytes(self, tokens: float, windowed_tokens: float) -> float:
        """Return one GPU's KV cache for `tokens` in each full layer and `windowed_tokens` in each other."""
        model = self.model
        full_layers = model.layers - model.windowed_layers
        entries = tokens * full_layers + windowed_tokens * model.windowed_layers
        if model.latent:
            entry_elements = model.latent.rank + model.latent.rotary_dim
        else:
            entry_elements = 2 * self.kv_heads * model.head_dim
        return entries * self._stage_share * entry_elements * BYTES[model.kv_dtype or model.dtype]

    def activation_bytes(self, step: EngineStep) -> float:
        """Return the peak bytes of a step's intermediate tensors on one GPU."""
        model = self.model
        dense_elements = GATED_MATRICES * model.width / self.tp
        expert_elements = model.top_k * (GATED_MATRICES * model.expert_width / self.tp + model.hidden)
        token_elements = LIVE_HIDDEN_STATES * model.hidden + max(dense_elements, expert_elements)
        logits_bytes = LOGIT_BYTES * step.sampled * model.vocabulary
        return step.tokens * token_elements * BYTES[model.dtype] + logits_bytes

    @property
    def _stage_share(self) -> float:
        """The share of the layers that the largest pipeline stage holds."""
        return math.ceil(self.model.layers / self.pp) / self.model.layers

    @property
    def _attention_projections(self) -> list[_Projection]:
        """This GPU's weight matrices around one layer's attention. Only the last comes after attention."""
        model = self.model
        latent = model.latent
        heads = self.heads
        if not latent:
            return [
                _Projection(outputs=(heads + 2 * self.kv_heads) * model.head_dim, inputs=model.hidden),
                _Projection(outputs=model.hidden, inputs=heads * model.head_dim),
            ]
        compress = _Projection(latent.query_rank + latent.rank + latent.rotary_dim, model.hidden)
        queries = _Projection(heads * (model.head_dim + latent.rotary_dim), latent.query_rank or model.hidden)
        keys = _Projection(heads * model.head_dim, latent.rank)
        values = _Projection(heads * latent.value_dim, latent.rank)
        output = _Projection(model.hidden, heads * latent.value_dim)
        return [compress, queries, keys, values, output]

    def _slice_of(self, size: int) -> int:
        """Return one GPU's part of a size that tensor parallelism splits."""
        return math.ceil(size / self.tp)

    def _elementwise(self, rows: int, columns: int, inputs: int = 1) -> Operator:
        return Operator("elementwise", self.model.dtype, m=rows, n=columns, inputs=inputs)

    def _operator_on_weights(self, op: str, weights: str) -> Operator:
        """Return an operator, with no sizes yet, that reads weights in the given format from DRAM."""
        if weights in _WEIGHTS_ONLY:
            return Operator(op, self.model.dtype, stored_dtype=_WEIGHTS_ONLY[weights], cached=False)
        return Operator(op, weights, quantize=BYTES[weights] < BYTES["bf16"], cached=False)

    def _linear(self, tokens: int, outputs: int, inputs: int) -> Operator:
        """Return the GEMM of a linear layer outside the routed experts."""
        model = self.model
        weights = model.dtype if model.only_experts_quantized else model.weights
        return replace(self._operator_on_weights("gemm", weights), m=tokens, n=outputs, k=inputs)

    def _around_attention(self, tokens: int) -> Iterator[StepCall]:
        """Yield the projections, norms and rotary embedding that surround attention in every layer."""
        model = self.model
        *before, after = self._attention_projections
        for projection in before:
            yield StepCall("qkv", self._linear(tokens, projection.outputs, projection.inputs), model.layers)
        if model.normed_heads or model.latent:
            for heads in (self.heads, self.kv_heads):
                yield StepCall("norm", self._elementwise(tokens, heads * model.head_dim), model.layers)
        rotary_dim = model.latent.rotary_dim if model.latent else model.head_dim
        rotated_elements = (self.heads + self.kv_heads) * rotary_dim
        yield StepCall("rope", self._elementwise(tokens, rotated_elements), model.layers)
        yield StepCall("attention output", self._linear(tokens, after.outputs, after.inputs), model.layers)

    def _feed_forward(self, tokens: int, whole_width: int, layers: int) -> Iterator[StepCall]:
        """Yield the calls of a feed-forward block that `layers` layers have."""
        if not (whole_width and layers):
            return
        hidden = self.model.hidden
        width = self._slice_of(whole_width)
        branches = 2 if self.model.gated else 1
        yield StepCall("feed-forward", self._linear(tokens, branches * width, hidden), layers)
        yield StepCall("activation", self._elementwise(tokens, width, inputs=branches), layers)
        yield StepCall("feed-forward", self._linear(tokens, hidden, width), layers)

    def _attention(self, step: EngineStep, window: int) -> Operator:
        """Return one layer's attention. The latent kind becomes a usual one of equal bytes and FLOPs."""
        model = self.model
        latent = model.latent
        heads = self.heads
        kv_heads = self.kv_heads
        head_dim = model.head_dim
        if latent and step.decodes:
            heads = 2 * self.heads
            head_dim = (latent.rank + latent.rotary_dim) // 2
        elif latent:
            kv_heads = self.heads
            head_dim = (model.head_dim + latent.rotary_dim + latent.value_dim) // 2
        # A decode's window only shortens the context that is read from the cache.
        tokens = step.windowed_context if window and step.decodes else step.context
        return Operator(
            op="attention_decode" if step.decodes else "attention_prefill",
            dtype=model.dtype,
            stored_dtype=model.kv_dtype,
            cached=not step.decodes,
            batch=step.requests,
            tokens=round(tokens),
            heads=heads,
            kv_heads=kv_heads,
            head_dim=head_dim,
            window=0 if step.decodes else window,
        )

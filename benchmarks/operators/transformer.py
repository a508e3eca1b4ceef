"""A Llama-like model with random weights, with its small operators fused as a serving engine has them."""

import torch
import triton
import triton.language as tl
from torch.nn import functional


@triton.jit
def add_and_norm(x, residual, scale, WIDTH: tl.constexpr, BLOCK: tl.constexpr):
    column = tl.arange(0, BLOCK)
    at = tl.program_id(0).to(tl.int64) * WIDTH + column
    inside = column < WIDTH
    total = tl.load(x + at, inside, 0).to(tl.float32) + tl.load(residual + at, inside, 0)
    tl.store(residual + at, total, inside)
    normed = total * tl.rsqrt(tl.sum(total * total) / WIDTH + 1e-6)
    tl.store(x + at, normed * tl.load(scale + column, inside), inside)


@triton.jit
def rotate(qkv, angles, ROW: tl.constexpr, HEADS: tl.constexpr, HALF: tl.constexpr, BLOCK: tl.constexpr):
    head = tl.arange(0, BLOCK)[:, None]
    column = tl.arange(0, HALF)[None, :]
    token = tl.program_id(0)
    at = qkv + token.to(tl.int64) * ROW + head * 2 * HALF + column
    turn = angles + token % 4096 * 2 * HALF
    first = tl.load(at, head < HEADS)
    second = tl.load(at + HALF, head < HEADS)
    cosine = tl.load(turn + column)
    sine = tl.load(turn + HALF + column)
    tl.store(at, first * cosine - second * sine, head < HEADS)
    tl.store(at + HALF, second * cosine + first * sine, head < HEADS)


@triton.jit
def gate(both, out, WIDTH: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    column = tl.program_id(1) * 1024 + tl.arange(0, 1024)
    opening = tl.load(both + row * 2 * WIDTH + column, column < WIDTH).to(tl.float32)
    value = tl.load(both + row * 2 * WIDTH + WIDTH + column, column < WIDTH)
    tl.store(out + row * WIDTH + column, opening * tl.sigmoid(opening) * value, column < WIDTH)


def random_tensor(*shape, scale=1.0):
    return torch.randn(*shape, device="cuda", dtype=torch.bfloat16).mul_(scale)


class Transformer:
    """A model with the sizes of a Hugging Face config. Its embedding is also its output layer."""

    def __init__(self, config):
        self.hidden = config["hidden_size"]
        self.width = config["intermediate_size"]
        self.heads = config["num_attention_heads"]
        self.kv_heads = config["num_key_value_heads"]
        self.head_dim = self.hidden // self.heads
        # The weights of the query, key and value, of attention's output, and of the MLP's two products.
        shapes = (
            ((self.heads + 2 * self.kv_heads) * self.head_dim, self.hidden),
            (self.hidden, self.hidden),
            (2 * self.width, self.hidden),
            (self.hidden, self.width),
        )
        self.layers = [
            [random_tensor(*shape, scale=shape[1] ** -0.5) for shape in shapes]
            for _ in range(config["num_hidden_layers"])
        ]
        self.embedding = random_tensor(config["vocab_size"], self.hidden)
        self.scale = random_tensor(self.hidden)
        turns = torch.rand(4096, self.head_dim // 2, device="cuda") * 6.3
        self.angles = torch.cat([turns.cos(), turns.sin()], 1)

    def new_cache(self, batch, context):
        return [random_tensor(2, batch, context, self.kv_heads, self.head_dim) for _ in self.layers]

    def step(self, tokens, cache):
        """Return each sequence's next token. The new tokens take the last places of the cache."""
        batch, length = tokens.shape
        rotated_heads = self.heads + self.kv_heads
        rows = batch * length
        x = self.embedding[tokens.flatten()]
        residual = torch.zeros_like(x)
        block = triton.next_power_of_2(self.hidden)
        for (qkv_weight, out_weight, up_weight, down_weight), layer_cache in zip(
            self.layers, cache, strict=True
        ):
            add_and_norm[(rows,)](x, residual, self.scale, self.hidden, block, num_warps=8)
            qkv = functional.linear(x, qkv_weight)
            rotate[(rows,)](
                qkv, self.angles, len(qkv_weight), rotated_heads, self.head_dim // 2, 64, num_warps=8
            )
            qkv = qkv.view(batch, length, -1, self.head_dim)
            layer_cache[:, :, -length:] = qkv[:, :, self.heads :].unflatten(2, (2, -1)).movedim(2, 0)
            mixed = functional.scaled_dot_product_attention(
                *(tensor.transpose(1, 2) for tensor in (qkv[:, :, : self.heads], *layer_cache)),
                is_causal=length > 1,
                enable_gqa=True,
            )
            x = functional.linear(mixed.transpose(1, 2).reshape(rows, -1), out_weight)
            add_and_norm[(rows,)](x, residual, self.scale, self.hidden, block, num_warps=8)
            both = functional.linear(x, up_weight)
            gated = x.new_empty(rows, self.width)
            gate[rows, triton.cdiv(self.width, 1024)](both, gated, self.width)
            x = functional.linear(gated, down_weight)
        add_and_norm[(rows,)](x, residual, self.scale, self.hidden, block, num_warps=8)
        return functional.linear(x.view(batch, length, -1)[:, -1], self.embedding).argmax(-1)

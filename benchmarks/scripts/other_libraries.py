"""Operations of libraries that no other script here uses. They score the forecasts, and must not steer them.

Usage: python other_libraries.py NAME

The versions are mamba-ssm 2.3.2, torchao 0.18, bitsandbytes 0.51, gemlite 0.6, sageattention 1.0.6,
conch-triton-kernels 1.3, xformers 0.0.36 and cut-cross-entropy 25.1. Only their Python files are needed.
"""

import importlib
import importlib.util
import sys

import torch

FP8 = torch.float8_e4m3fn
BATCH, LENGTH, HEADS, HEAD_WIDTH, STATE, CHUNK = 4, 4096, 24, 64, 128, 256
CHUNKS = LENGTH // CHUNK


def module(name):
    """Import a module without running its packages' `__init__.py`, which may need compiled extensions."""
    parts = name.split(".")
    for depth in range(1, len(parts)):
        package = ".".join(parts[:depth])
        if package not in sys.modules:
            sys.modules[package] = importlib.util.module_from_spec(importlib.util.find_spec(package))
    return importlib.import_module(name)


def random(*shape, dtype=torch.bfloat16):
    return torch.randn(*shape, device="cuda").to(dtype)


def halves(*shape):
    return random(*shape, dtype=torch.float16)


def floats(*shape):
    return random(*shape, dtype=torch.float32)


def scales(*shape, dtype=torch.float32):
    return (0.01 + torch.rand(*shape, device="cuda") / 100).to(dtype)


def integers(low, high, *shape, dtype=torch.int8):
    return torch.randint(low, high, shape, device="cuda", dtype=dtype)


def shuffled(count):
    return torch.randperm(count, generator=torch.Generator().manual_seed(0)).cuda()


# mamba-ssm.


def mamba(name):
    return module(f"mamba_ssm.ops.triton.{name}")


def tokens():
    return random(BATCH, LENGTH, HEADS, HEAD_WIDTH)


def projections():
    return random(BATCH, LENGTH, 1, STATE)


def steps():
    return scales(BATCH, HEADS, CHUNKS, CHUNK)


def decays():
    return -steps().cumsum(-1)


def states(dtype=torch.bfloat16):
    return random(BATCH, CHUNKS, HEADS, HEAD_WIDTH, STATE, dtype=dtype)


def chunk_products():
    return floats(BATCH, CHUNKS, 1, CHUNK, CHUNK)


MAMBA = {
    "chunk_product": lambda: mamba("ssd_bmm")._bmm_chunk_fwd(projections(), projections(), CHUNK),
    "chunk_product_backward": lambda: mamba("ssd_bmm")._bmm_chunk_bwd(
        projections(), random(BATCH, CHUNKS, 1, CHUNK, CHUNK)
    ),
    "chunk_decay": lambda: mamba("ssd_chunk_state")._chunk_cumsum_fwd(
        random(BATCH, LENGTH, HEADS), -scales(HEADS), CHUNK, dt_softplus=True
    ),
    "chunk_state": lambda: mamba("ssd_chunk_state")._chunk_state_fwd(
        projections(), tokens(), steps(), decays()
    ),
    "chunk_state_backward": lambda: mamba("ssd_chunk_state")._chunk_state_bwd_db(
        tokens(), steps(), decays(), states()
    ),
    "chunk_scan": lambda: mamba("ssd_chunk_scan")._chunk_scan_fwd(
        chunk_products(), tokens(), steps(), decays(), projections(), states()
    ),
    "chunk_scan_states": lambda: mamba("ssd_chunk_scan")._chunk_scan_bwd_dstates(
        projections(), decays(), tokens()
    ),
    "chunk_scan_products": lambda: mamba("ssd_chunk_scan")._chunk_scan_bwd_dcb(
        tokens(), steps(), decays(), tokens()
    ),
    "state_passing": lambda: mamba("ssd_state_passing")._state_passing_fwd(
        states(torch.float32).flatten(-2), -scales(BATCH, HEADS, CHUNKS)
    ),
    "state_update": lambda: mamba("selective_state_update").selective_state_update(
        floats(64, 4096, 16),
        random(64, 4096),
        scales(64, 4096),
        -scales(4096, 16),
        random(64, 16),
        random(64, 16),
        D=floats(4096),
        dt_bias=scales(4096),
    ),
}


# torchao.


def torchao(name):
    return module(f"torchao.prototype.{name}")


def blockwise_product():
    left = random(2048, 4096, dtype=FP8)
    right = random(3072, 4096, dtype=FP8).T
    kernels = torchao("blockwise_fp8_training.kernels")
    kernels.triton_fp8_gemm_1x128_128x128(left, right, scales(32, 2048).T, scales(24, 32).T)


def group_ends():
    return torch.tensor([1024, 1536, 4096, 4608, 6144, 7168, 7680, 8192], dtype=torch.int32).cuda()


TORCHAO = {
    "scaled_int8_product": lambda: torchao("quantized_training.int8_mm").scaled_int8_mm_cuda(
        integers(-99, 99, 2048, 2048), integers(-99, 99, 3072, 2048).T, scales(2048), scales(3072)
    ),
    "mixed_product": lambda: torchao("hqq.mixed_mm").triton_mixed_mm(
        halves(512, 4096),
        integers(0, 256, 2048, 4096, dtype=torch.uint8),
        scales(32, 4096, dtype=torch.float16),
        halves(32, 4096),
        128,
    ),
    "blockwise_product": blockwise_product,
    "blockwise_activations": lambda: torchao(
        "blockwise_fp8_training.kernels"
    ).triton_fp8_blockwise_act_quant_transposed_lhs(random(8192, 4096)),
    "expert_cast": lambda: torchao(
        "moe_training.kernels.float8_rowwise"
    ).triton_fp8_rowwise_3d_transpose_rhs_fused_reduction(random(8, 2048, 1536).transpose(1, 2)),
    "jagged_rows": lambda: torchao(
        "moe_training.kernels.jagged_float8_scales"
    ).triton_fp8_per_group_rowwise_scales(random(2048, 8192), group_ends()),
    "jagged_columns": lambda: torchao(
        "moe_training.kernels.jagged_float8_scales"
    ).triton_fp8_per_group_colwise_scales(random(8192, 2048), group_ends()),
}


# bitsandbytes.


def bitsandbytes(name):
    return module(f"bitsandbytes.backends.triton.{name}")


WEIGHTS = 4096 * 6144


def code_book():
    return torch.linspace(-1, 1, 256, device="cuda")


def packed_bytes(count):
    return integers(0, 256, count, dtype=torch.uint8)


BITSANDBYTES = {
    "quantise_nf4": lambda: bitsandbytes("kernels_4bit").quantize_4bit_blockwise_triton(
        halves(WEIGHTS), 64, "nf4", WEIGHTS // 64, scales(WEIGHTS // 64), WEIGHTS, packed_bytes(WEIGHTS // 2)
    ),
    "dequantise_nf4": lambda: bitsandbytes("kernels_4bit").dequantize_4bit_impl(
        packed_bytes(WEIGHTS // 2), scales(WEIGHTS // 64), 64, "nf4", torch.float16, halves(WEIGHTS)
    ),
    "quantise_by_code": lambda: bitsandbytes("kernels_8bit_quant").quantize_blockwise_triton(
        floats(WEIGHTS), code_book(), 256
    ),
    "dequantise_by_code": lambda: bitsandbytes("kernels_8bit_quant").dequant_8bit_blockwise(
        packed_bytes(WEIGHTS), scales(WEIGHTS // 256), code_book(), 256, torch.float16
    ),
}


# gemlite.


def low_bit_product(rows, algorithm):
    import gemlite

    gemlite.set_autotune(False)
    layer = gemlite.GemLiteLinear(4, group_size=128, in_features=4096, out_features=8192)
    weights = integers(0, 16, 8192, 4096, dtype=torch.uint8)
    layer.pack(weights, scales(8192 * 32, 1, dtype=torch.float16), halves(8192 * 32, 1))
    layer.forward_manual(halves(rows, 4096), matmul_type=algorithm)


GEMLITE = {
    "low_bit_product": lambda: low_bit_product(256, "GEMM"),
    "low_bit_split_product": lambda: low_bit_product(16, "GEMM_SPLITK"),
    "low_bit_vector": lambda: low_bit_product(1, "GEMV_REVSPLITK"),
}


# SageAttention.


def int8_attention(file_name):
    queries = integers(-99, 99, 2, 16, 2048, 128)
    keys = integers(-99, 99, 2, 16, 2048, 128)
    values = halves(2, 16, 2048, 128)
    module(f"sageattention.{file_name}").forward(queries, keys, values, scales(2, 16, 16), scales(2, 16, 32))


SAGE = {
    "int8_attention": lambda: int8_attention("attn_qk_int8_per_block"),
    "causal_int8_attention": lambda: int8_attention("attn_qk_int8_per_block_causal"),
}


# Conch.


def conch(name):
    return importlib.import_module(f"conch.ops.{name}")


def split_paged_attention():
    sequences, pages_each, page = 32, 128, 16
    table = shuffled(sequences * pages_each).int().view(sequences, pages_each)
    lengths = torch.linspace(200, pages_each * page, sequences).int().cuda()
    keys = halves(sequences * pages_each, page, 8, 128)
    values = halves(sequences * pages_each, page, 8, 128)
    conch("attention.paged_attention").paged_attention(
        halves(sequences, 32, 128), keys, values, table, lengths
    )


def pool_from_above():
    cells, points_each = 128 * 128, 12
    places = torch.arange(cells).repeat_interleave(points_each)
    coordinates = torch.stack([places // 128, places % 128, 0 * places, 0 * places], 1).int().cuda()
    starts = torch.arange(0, cells * points_each, points_each).int().cuda()
    lengths = torch.full([cells], points_each).int().cuda()
    features = floats(cells * points_each, 80)
    conch("vision.bev_pool").bev_pool(features, coordinates, starts, lengths, 1, 1, 128, 128)


CONCH = {
    "split_paged_attention": split_paged_attention,
    "pool_from_above": pool_from_above,
    "scaled_product": lambda: conch("quantization.gemm").scaled_gemm(
        integers(-99, 99, 1024, 4096),
        integers(-99, 99, 2048, 4096).T,
        scales(1024, 1),
        scales(2048, 1),
        torch.bfloat16,
    ),
}


# xFormers and Cut Cross-Entropy.


def xformers(name):
    return module(f"xformers.ops._triton.{name}")


OTHERS = {
    "scaled_index_add": lambda: xformers("k_scaled_index_add").scaled_index_add_fwd(
        halves(96, 257, 1536), shuffled(96)[:64], halves(64, 257, 1536), halves(1536), 0.7
    ),
    "select_rows": lambda: xformers("k_index_select_cat").index_select_cat_fwd(
        halves(12000, 1280), halves(20000, 1280), shuffled(20000)[:12000]
    ),
    "cut_log_sum": lambda: module("cut_cross_entropy.cce_lse_forward").cce_lse_forward_kernel(
        random(1024, 1024) / 32, random(32000, 1024)
    ),
    "indexed_dot": lambda: module("cut_cross_entropy.indexed_dot").indexed_neg_dot_forward_kernel(
        random(8192, 2048), random(32000, 2048), shuffled(32000)[:8192]
    ),
}
OPERATIONS = MAMBA | TORCHAO | BITSANDBYTES | GEMLITE | SAGE | CONCH | OTHERS
NAMES = list(OPERATIONS)

if __name__ == "__main__":
    OPERATIONS[sys.argv[1]]()

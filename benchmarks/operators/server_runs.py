"""Reads public runs of whole servers: `inferencemax`, and aiconfigurator's `silicon_sample`.

Left out are runs that speculate, whose layout or engine is not stated, or whose model is not modelled.
"""

import json
import random
import re
import tempfile
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import pandas as pd
from sources import SYSTEMS

from hardware_specs import GpuSpec, load_gpu
from perfmodel.operators.transformer import Shard
from tuner.inference.hugging_face import read_transformer
from tuner.inference.operator_tables import InferenceRequest
from tuner.inference.server.load import ServerLoad


def sizes(kind, layers, hidden, heads, kv_heads, width, **rest):
    return {
        **{
            "model_type": kind,
            "num_hidden_layers": layers,
            "hidden_size": hidden,
            "intermediate_size": width,
        },
        **{"num_attention_heads": heads, "num_key_value_heads": kv_heads, **rest},
    }


CONFIGS = {
    "70B": sizes("llama", 80, 8192, 64, 8, 28672, vocab_size=128256),
    "-8B": sizes("llama", 32, 4096, 32, 8, 14336, vocab_size=128256),
    "Qwen3-32B": sizes("qwen3", 64, 5120, 64, 8, 25600),
    "Qwen3-235B": sizes("qwen3_moe", 94, 4096, 64, 4, 12288, head_dim=128, moe_intermediate_size=1536),
    "Kimi": sizes(
        "kimi_k2", 61, 7168, 64, 64, 18432, vocab_size=163840, n_routed_experts=384, first_k_dense_replace=1
    ),
    "DeepSeek": {"model_type": "deepseek_v3"},
    "gpt-oss": {"model_type": "gpt_oss"},
    "MiniMax": {"model_type": "minimax_m2"},
}
"""By a part of the model's name. The other sizes are their architecture's defaults."""
WEIGHTS = {"nvfp4": "fp4", "int4_wo": "int4"}


@dataclass(frozen=True)
class Run:
    source: str
    gpu: GpuSpec
    engine: str
    shard: Shard
    load: ServerLoad
    ttft_ms: float
    tpot_ms: float
    tokens_per_s: float | None = None


@cache
def transformer(name, weights, native_fp4):
    """Quantised dense models keep their cache in fp8, and the others do on the newest GPUs."""
    if not (config := next((config for part, config in CONFIGS.items() if part in name), None)):
        return None
    with tempfile.NamedTemporaryFile("w") as file:
        print(json.dumps({"text_config": config}), file=file, flush=True)
        model = read_transformer(Path(file.name))
    weights = "fp8_block" if weights == "fp8" and model.experts else weights
    only_experts = weights in ("fp4", "int4") and bool(model.latent or model.window)
    narrow_cache = weights != "bf16" and (native_fp4 or not model.experts)
    return replace(model, weights=weights, only_experts_quantized=only_experts, kv_dtype="fp8" * narrow_cache)


@cache
def lengths(prompt, output, shortest):
    draw = random.Random(0).uniform
    return tuple(
        InferenceRequest(*(round(own * draw(shortest, 1)) for own in (prompt, output))) for _ in range(100)
    )


def inferencemax(folder):
    for row in pd.read_csv(folder / "inferencemax/serving.csv").itertuples():
        if not row.framework.startswith("dynamo"):
            gpu = load_gpu(row.hw.removesuffix("-trt").upper())
            shard = Shard(transformer(row.model, row.precision, bool(gpu.peak_tflops("fp4"))), row.tp)
            load = ServerLoad(lengths(row.prompt_tokens, row.output_tokens, 0.8), row.conc)
            measured = 1e3 * row.median_ttft, 1e3 * row.median_tpot, row.output_tput_per_gpu * row.tp
            yield Run("inferencemax", gpu, row.framework.replace("trt", "trtllm"), shard, load, *measured)


def silicon_sample(folder):
    """Where it gives `tp_size` as the product of two degrees, the experts' is the number of GPUs."""
    table = pd.read_csv(folder / "aiconfigurator/silicon_sample.csv.gz")
    table = table[(table["mode"] == "agg") & ~table.id.str.contains("mtp")]
    table = table.round(2).drop_duplicates(["system", "isl", "osl", "silicon_ttft_ms", "silicon_tpot_ms"])
    for row in table.fillna({"gemm_quant_mode": "bf16"}).fillna(1).itertuples():
        gpu = load_gpu(SYSTEMS[row.system])
        weights = WEIGHTS.get(row.gemm_quant_mode, row.gemm_quant_mode)
        model = transformer(
            row.model_path, "fp4" if "gpt-oss" in row.model_path else weights, bool(gpu.peak_tflops("fp4"))
        )
        gpus = int(row.moe_tp_size if min(row.moe_tp_size, row.moe_ep_size) > 1 else row.tp_size)
        gpus, dp = (
            (max(gpus, int(row.moe_ep_size)), True)
            if gpus == 1 < row.attention_dp_size
            else (gpus, row.attention_dp_size > 1)
        )
        if not model or gpus > 8:
            continue
        shard = Shard(model, 1 if dp else gpus, 1, gpus if dp else 1, row.moe_ep_size > 1 and gpus > 1)
        own_runs, stated = "_epnone" in row.id, re.search(r"_c(\d+)", row.id)
        concurrency = int(stated[1] if stated and not own_runs else row.batch_size * shard.dp)
        load = ServerLoad(lengths(row.isl, row.osl, 1.0 if own_runs else 0.8), concurrency)
        yield Run("silicon_sample", gpu, row.backend, shard, load, row.silicon_ttft_ms, row.silicon_tpot_ms)


def read_runs(folder):
    return [*inferencemax(folder), *silicon_sample(folder)]

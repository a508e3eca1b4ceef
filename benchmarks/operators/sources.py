"""Reads public timings of library operators, for fitting and scoring the operator model.

Each reader yields `Series`: one source's timings of one kind of call on one GPU. The data's folder has a
subfolder for each source: `aiconfigurator`, `aiter`, `neusight`, `pipeweave` and `vidur`. Columns that are
computed from the time are never read.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from hardware_specs import load_gpu
from perfmodel.operators.operator import Operator
from surrogate.operators.training import Series

SYSTEMS = {
    "a100_sxm": "A100",
    "h100_sxm": "H100",
    "h200_sxm": "H200",
    "b200_sxm": "B200",
    "gb200": "GB200",
    "rtx_pro_6000_server": "RTX-PRO-6000",
}
"""The GPU of each of aiconfigurator's systems."""
DTYPES = {
    "bfloat16": "bf16",
    "half": "fp16",
    "float8_e4m3fn": "fp8",
    "float8_e4m3fnuz": "fp8",
    "nvfp4": "fp4",
    "float4_e2m1fn_x2": "fp4",
}
MIXED_DTYPES = {
    "int4_wo": ("bf16", "int4"),
    "w4a16_mxfp4": ("bf16", "fp4"),
    "w4a8_mxfp4_mxfp8": ("fp8", "fp4"),
}
"""The dtype that is computed in, and the one that the weights are stored in."""
COLLECTIVES = {"alltoall": "all_to_all", "send_recv": "send"}
AMD_BY_COMPUTE_UNITS = {304: "MI300X", 256: "MI355X"}
AITER_GEMMS = {
    "a8w8_blockscale_gemm": "fp8_block",
    "bf16_gemm": "bf16",
    "a4w4_gemm": "fp4",
    "a8w8_bpreshuffle_gemm": None,
    "a8w8_gemm": None,
}
"""The dtype of each of aiter's tables. With None, each row states its own."""
OLDER_GPUS = {
    "Tesla P4": {
        "family": "GP104",
        "target": "sm_61",
        "sm_count": 20,
        "fp32_lanes_per_clock": 128,
        "clock_mhz": 1113,
        "dram_bandwidth_gb_s": 192,
        "l2_bytes": 2 * 2**20,
        "power_limit_w": 75,
    },
    "Tesla P100-PCIE-16GB": {
        "family": "GP100",
        "target": "sm_60",
        "sm_count": 56,
        "fp32_lanes_per_clock": 64,
        "clock_mhz": 1328,
        "dram_bandwidth_gb_s": 732,
        "l2_bytes": 4 * 2**20,
        "power_limit_w": 250,
    },
    "Tesla V100-PCIE-32GB": {
        "family": "GV100",
        "target": "sm_70",
        "sm_count": 80,
        "fp32_lanes_per_clock": 64,
        "clock_mhz": 1380,
        "dram_bandwidth_gb_s": 900,
        "l2_bytes": 6 * 2**20,
        "power_limit_w": 250,
    },
}
"""NeuSight's figures for GPUs that have no spec file. The other fields are taken from the V100's."""


def read_all(folder):
    readers = (aiconfigurator, pipeweave, neusight, aiter, vidur)
    return [series for reader in readers for series in reader(folder / reader.__name__)]


def gpu_named(name):
    """Return the spec of a GPU, given its name in one of the sources."""
    if name not in OLDER_GPUS:
        return load_gpu(name.replace("RTX_PRO_6000_S", "RTX-PRO-6000").replace("_", " "))
    figures = OLDER_GPUS[name]
    return replace(
        load_gpu("V100"),
        name=name,
        tensor_clock_mhz=figures["clock_mhz"],
        l2_bandwidth_gb_s=2.7 * figures["dram_bandwidth_gb_s"] + 300,
        **figures,
    )


def dtype_of(name):
    name = name.removeprefix("torch.")
    return DTYPES.get(name, name)


def new_series(table, gpu, times_us, op, eager=False, **fields):
    """Return a series of the operator `op`. Each of its `fields` is one value, or a column of them."""
    columns = {
        name: value.to_numpy() if isinstance(value, pd.Series) else value for name, value in fields.items()
    }
    return Series(
        table=table,
        gpu=gpu_named(gpu),
        operator=Operator(op, **columns).as_arrays(),
        times_us=np.asarray(times_us, float),
        eager=eager,
    )


def library_of(kernel_source, usual_source):
    """Return the model's name for the library behind a kernel. The usual one has none."""
    if kernel_source == usual_source:
        return ""
    return "triton" if "triton" in kernel_source else "other"


def aiconfigurator(folder):
    for system, gpu in SYSTEMS.items():
        yield from gemms(pd.read_parquet(folder / system / "gemm_perf.parquet"), gpu)
        for phase in ("context", "generation"):
            rows = pd.read_parquet(folder / system / f"{phase}_attention_perf.parquet")
            yield from (series for _, series in attention(rows, phase, gpu))
        yield from expert_layers(pd.read_parquet(folder / system / "moe_perf.parquet"), gpu)
        yield from collectives(pd.read_parquet(folder / system / "nccl_perf.parquet"), gpu)


def gemms(rows, gpu):
    for name, group in rows.groupby("gemm_dtype"):
        dtype = dtype_of(name)
        quantised = dtype != "bf16"
        yield new_series(
            table="aiconfigurator quantised GEMM" if quantised else "aiconfigurator bf16 GEMM",
            gpu=gpu,
            times_us=1e3 * group.latency,
            op="gemm",
            dtype=dtype,
            quantize=quantised,
            m=group.m,
            n=group.n,
            k=group.k,
        )


def attention(rows, phase, gpu):
    """Yield each group of aiconfigurator's rows with its series. `phase` is "context" or "generation"."""
    usual_source = rows.kernel_source.mode()[0]
    for (source, dtype, stored), group in rows.groupby(["kernel_source", "attn_dtype", "kv_cache_dtype"]):
        series = new_series(
            table="aiconfigurator attention",
            gpu=gpu,
            times_us=1e3 * group.latency,
            op="attention_prefill" if phase == "context" else "attention_decode",
            dtype=dtype_of(dtype),
            stored_dtype=dtype_of(stored) if stored != dtype else "",
            library=library_of(source, usual_source),
            batch=group.batch_size,
            tokens=group.isl + group.step,
            heads=group.num_heads,
            kv_heads=group.num_key_value_heads,
            head_dim=group.head_dim,
            window=group.window_size.fillna(0) if "window_size" in group else 0,
        )
        yield group, series


def expert_layers(rows, gpu):
    """Yield aiconfigurator's MoE layers where a rank has a slice of every expert, at the mildest skew."""
    rows = rows[(rows.moe_ep_size == 1) & (rows.distribution == "power_law_1.01")]
    usual_sources = rows.groupby("moe_dtype").kernel_source.agg(lambda sources: sources.mode()[0])
    for (source, name), group in rows.groupby(["kernel_source", "moe_dtype"]):
        dtype, stored = MIXED_DTYPES.get(name, (dtype_of(name), ""))
        yield new_series(
            table="aiconfigurator MoE",
            gpu=gpu,
            times_us=1e3 * group.latency,
            op="moe",
            dtype=dtype,
            stored_dtype=stored,
            quantize=dtype != "bf16",
            library=library_of(source, usual_sources[name]),
            tokens=group.num_tokens,
            experts=group.num_experts,
            top_k=group.topk,
            hidden=group.hidden_size,
            width=group.inter_size / group.moe_tp_size,
        )


def collectives(rows, gpu):
    for (op, dtype), group in rows.groupby(["op_name", "nccl_dtype"]):
        yield new_series(
            table="aiconfigurator NCCL",
            gpu=gpu,
            times_us=1e3 * group.latency,
            op=COLLECTIVES.get(op, op),
            dtype=dtype_of(dtype),
            n=group.message_size,
            gpus=group.num_gpus,
        )


def pipeweave(folder):
    for path in sorted(folder.glob("moe/*.csv.gz")):
        rows = pd.read_csv(path).sort_values(["H", "N", "E", "topk", "M"])
        yield first_expert_product(rows, gpu=path.name.removesuffix(".csv.gz"))
    products = pd.concat(map(pd.read_csv, sorted(folder.glob("gemm_fp8/*"))))
    for gpu, group in products.groupby("hardware"):
        sizes = {"m": group.M, "n": group.N, "k": group.K}
        yield new_series("pipeweave fp8 GEMM", gpu, group.avg_duration, "gemm", dtype="fp8_block", **sizes)
    for path in sorted(folder.glob("collective/*/*.csv.gz")):
        rows = pd.read_csv(path)
        op = path.name.removesuffix(".csv.gz")
        yield new_series(
            table="pipeweave collectives",
            gpu=path.parent.name,
            times_us=1e3 * rows[f"time_stats.{op}.median"],
            op=COLLECTIVES.get(op, op),
            eager=op == "all_reduce",
            dtype="fp16",
            n=rows["size"] / 2,
            gpus=rows.num_workers,
        )


def first_expert_product(rows, gpu):
    """Return PipeWeave's timings of the first of an MoE layer's two products."""
    sizes = {"tokens": rows.M, "experts": rows.E, "top_k": rows.topk, "n": 2 * rows.N, "k": rows.H}
    return new_series("pipeweave MoE", gpu, rows.avg_duration, "grouped_gemm", **sizes)


def neusight(folder):
    rows = pd.concat(pd.read_csv(path, low_memory=False) for path in sorted(folder.glob("*/*.csv.gz")))
    for (gpu, name), group in rows.groupby(["Device", "OPName"]):
        if name == "linear":
            table = "neusight linear"
            fields = {"op": "gemm", "m": group.B * group.M, "n": group.K, "k": group.N}
        elif name == "bmm":
            table = "neusight bmm"
            fields = {"op": "bmm", "batch": group.B, "m": group.M, "n": group.K, "k": group.N}
        else:
            table = "neusight vector"
            fields = {
                "op": {"ln": "layer_norm", "softmax": "softmax"}.get(name, "elementwise"),
                "m": group.B,
                "n": group.H,
                "library": "torch",
                "inputs": 2 if name in ("add", "mul", "div", "pow") else 1,
            }
        yield new_series(table, gpu, 1e3 * group.Latency, eager=True, dtype="fp32", **fields)


def aiter(folder):
    for name, table_dtype in AITER_GEMMS.items():
        rows = pd.read_csv(folder / f"{name}.csv.gz").query("us > 0")
        rows = rows.assign(kind=table_dtype or rows.q_dtype_w.map(dtype_of))
        for (compute_units, dtype), group in rows.groupby(["cu_num", "kind"]):
            yield new_series(
                table="aiter fp8 GEMM" if dtype == "fp8_block" else "aiter other GEMM",
                gpu=AMD_BY_COMPUTE_UNITS[compute_units],
                times_us=group.us,
                op="gemm",
                dtype=dtype,
                library="other" if name == "a8w8_gemm" and dtype == "fp8" else "",
                m=group.M,
                n=group.N,
                k=group.K,
            )
    rows = pd.read_csv(folder / "fmoe.csv.gz").query("us > 0 and not flat > 2")
    for (compute_units, activations, weights), group in rows.groupby(["cu_num", "q_dtype_a", "q_dtype_w"]):
        dtype = dtype_of(activations)
        stored = dtype_of(weights)
        yield new_series(
            table="aiter MoE",
            gpu=AMD_BY_COMPUTE_UNITS[compute_units],
            times_us=group.us,
            op="moe",
            dtype=dtype,
            stored_dtype=stored if stored != dtype else "",
            quantize=dtype != "bf16",
            tokens=group.token,
            experts=group.expert,
            top_k=group.topk,
            hidden=group.model_dim,
            width=group.inter_dim,
        )


def vidur(folder):
    """Yield one series for each GPU, of the four products in a transformer's layer."""
    for gpu in ("a100", "a40", "h100"):
        rows = pd.concat(map(pd.read_csv, sorted(folder.glob(f"{gpu}/*.csv.gz"))))
        hidden = rows.n_embd
        ranks = rows.num_tensor_parallel_workers
        mlp_width = rows.n_expanded_embd / ranks
        n_and_k = {
            "attn_pre_proj": (hidden * (1 + 2 * rows.n_kv_head / rows.n_head) / ranks, hidden),
            "attn_post_proj": (hidden, hidden / ranks),
            "mlp_up_proj": (mlp_width * (1 + rows.use_gated_mlp), hidden),
            "mlp_down_proj": (hidden, mlp_width),
        }
        yield new_series(
            table="vidur GEMM",
            gpu=gpu,
            times_us=1e3 * pd.concat(rows[f"time_stats.{name}.median"] for name in n_and_k),
            op="gemm",
            dtype="fp16",
            m=np.tile(rows.num_tokens, len(n_and_k)),
            n=pd.concat(n for n, _ in n_and_k.values()),
            k=pd.concat(k for _, k in n_and_k.values()),
        )

"""Reads public operator timings as `Series`. Columns that are computed from the time are never read.

The folder holds `aiconfigurator`, `aiter`, `neusight`, `pipeweave` and `vidur`.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from hardware_specs import load_gpu
from perfmodel.operators.operator import Operator
from surrogate.operators.training import Series

SYSTEMS = {
    **{"a100_sxm": "A100", "h100_sxm": "H100", "h200_sxm": "H200"},
    **{"b200_sxm": "B200", "gb200": "GB200", "rtx_pro_6000_server": "RTX-PRO-6000"},
}
DTYPES = {
    **{"bfloat16": "bf16", "nvfp4": "fp4", "half": "fp16", "float8_e4m3fn": "fp8", "float8_e4m3fnuz": "fp8"},
    "float4_e2m1fn_x2": "fp4",
}
MIXED = {"int4_wo": ("bf16", "int4"), "w4a16_mxfp4": ("bf16", "fp4"), "w4a8_mxfp4_mxfp8": ("fp8", "fp4")}
COLLECTIVES = {"alltoall": "all_to_all", "send_recv": "send"}
AMD = {304: "MI300X", 256: "MI355X"}


def dtype_of(name):
    return DTYPES.get(name.removeprefix("torch."), name.removeprefix("torch."))


def gpu_named(name):
    """Pascal and the PCIe V100 have no spec file, so they are the V100's with NeuSight's figures."""
    older = {
        "Tesla P4": ("GP104", "sm_61", 20, 128, 1113, 192, 2, 75),
        "Tesla P100-PCIE-16GB": ("GP100", "sm_60", 56, 64, 1328, 732, 4, 250),
        "Tesla V100-PCIE-32GB": ("GV100", "sm_70", 80, 64, 1380, 900, 6, 250),
    }
    if name not in older:
        short = name.replace("RTX_PRO_6000_S", "RTX-PRO-6000").replace("_", " ")
        return load_gpu(short)
    family, target, sms, lanes, mhz, gb_s, l2_mb, watts = older[name]
    return replace(
        load_gpu("V100"),
        **{"name": name, "family": family, "target": target, "sm_count": sms, "clock_mhz": mhz},
        **{"fp32_lanes_per_clock": lanes, "dram_bandwidth_gb_s": gb_s, "l2_bytes": l2_mb << 20},
        **{"power_limit_w": watts, "l2_bandwidth_gb_s": 2.7 * gb_s + 300, "tensor_clock_mhz": mhz},
    )


def series(table, gpu, times_us, op, eager=False, **fields):
    columns = {
        name: field.to_numpy() if hasattr(field, "to_numpy") else field for name, field in fields.items()
    }
    return Series(
        table, gpu_named(gpu), Operator(op, **columns).as_arrays(), np.asarray(times_us, float), eager
    )


def library_of(source, usual):
    return "" if source == usual else "triton" if "triton" in source else "other"


def attention(rows, phase, gpu, table="aiconfigurator attention"):
    usual = rows.kernel_source.mode()[0]
    for (source, dtype, stored), group in rows.groupby(["kernel_source", "attn_dtype", "kv_cache_dtype"]):
        yield (
            group,
            series(
                *(
                    table,
                    gpu,
                    1e3 * group.latency,
                    "attention_prefill" if phase == "context" else "attention_decode",
                ),
                dtype=dtype_of(dtype),
                stored_dtype=dtype_of(stored) if stored != dtype else "",
                library=library_of(source, usual),
                batch=group.batch_size,
                tokens=group.isl + group.step,
                heads=group.num_heads,
                kv_heads=group.num_key_value_heads,
                head_dim=group.head_dim,
                window=group.window_size.fillna(0) if "window_size" in group else 0,
            ),
        )


def expert_layers(rows, gpu):
    """Those on one rank's share of every expert, with the mildest skew."""
    rows = rows[(rows.moe_ep_size == 1) & (rows.distribution == "power_law_1.01")]
    usual = rows.groupby("moe_dtype").kernel_source.agg(lambda sources: sources.mode()[0])
    for (source, name), group in rows.groupby(["kernel_source", "moe_dtype"]):
        dtype, stored = MIXED.get(name, (dtype_of(name), ""))
        yield (
            group,
            series(
                *("aiconfigurator MoE", gpu, 1e3 * group.latency, "moe"),
                **{"dtype": dtype, "stored_dtype": stored, "quantize": dtype != "bf16"},
                library=library_of(source, usual[name]),
                **{"tokens": group.num_tokens, "experts": group.num_experts, "top_k": group.topk},
                **{"hidden": group.hidden_size, "width": group.inter_size / group.moe_tp_size},
            ),
        )


def aiconfigurator(folder):
    for system, gpu in SYSTEMS.items():

        def read(name, system=system):
            return pd.read_parquet(folder / system / f"{name}_perf.parquet")

        for name, group in read("gemm").groupby("gemm_dtype"):
            dtype, sizes = dtype_of(name), {"m": group.m, "n": group.n, "k": group.k}
            table = f"aiconfigurator {'bf16' if dtype == 'bf16' else 'quantised'} GEMM"
            yield series(
                table, gpu, 1e3 * group.latency, "gemm", dtype=dtype, quantize=dtype != "bf16", **sizes
            )
        for phase in ("context", "generation"):
            yield from (group for _, group in attention(read(f"{phase}_attention"), phase, gpu))
        yield from (group for _, group in expert_layers(read("moe"), gpu))
        for (op, dtype), group in read("nccl").groupby(["op_name", "nccl_dtype"]):
            yield series(
                *("aiconfigurator NCCL", gpu, 1e3 * group.latency, COLLECTIVES.get(op, op)),
                **{"dtype": dtype_of(dtype), "n": group.message_size, "gpus": group.num_gpus},
            )


def pipeweave(folder):
    for path in sorted(folder.glob("moe/*.csv.gz")):
        group = pd.read_csv(path).sort_values(["H", "N", "E", "topk", "M"])
        yield first_product(group, path.name.removesuffix(".csv.gz"))
    for gpu, group in pd.concat(map(pd.read_csv, sorted(folder.glob("gemm_fp8/*")))).groupby("hardware"):
        sizes = {"m": group.M, "n": group.N, "k": group.K}
        yield series("pipeweave fp8 GEMM", gpu, group.avg_duration, "gemm", dtype="fp8_block", **sizes)
    for path in sorted(folder.glob("collective/*/*.csv.gz")):
        group, op = pd.read_csv(path), path.name.removesuffix(".csv.gz")
        yield series(
            *("pipeweave collectives", path.parent.name, 1e3 * group[f"time_stats.{op}.median"]),
            *(COLLECTIVES.get(op, op), op == "all_reduce"),
            **{"dtype": "fp16", "n": group["size"] / 2, "gpus": group.num_workers},
        )


def first_product(rows, gpu):
    sizes = {"tokens": rows.M, "experts": rows.E, "top_k": rows.topk, "n": 2 * rows.N, "k": rows.H}
    return series("pipeweave MoE", gpu, rows.avg_duration, "grouped_gemm", **sizes)


def neusight(folder):
    rows = pd.concat(pd.read_csv(path, low_memory=False) for path in sorted(folder.glob("*/*.csv.gz")))
    for (gpu, name), group in rows.groupby(["Device", "OPName"]):
        if name in ("linear", "bmm"):
            op, sizes = "gemm" if name == "linear" else "bmm", {"n": group.K, "k": group.N}
            sizes |= {"m": group.B * group.M} if name == "linear" else {"m": group.M, "batch": group.B}
        else:
            op = {"ln": "layer_norm", "softmax": "softmax"}.get(name, "elementwise")
            sizes = {"m": group.B, "n": group.H, "library": "torch"}
            sizes["inputs"] = 2 if name in ("add", "mul", "div", "pow") else 1
        table = f"neusight {name if name in ('linear', 'bmm') else 'vector'}"
        yield series(table, gpu, 1e3 * group.Latency, op, True, dtype="fp32", **sizes)


def aiter(folder):
    files = {"a8w8_blockscale_gemm": "fp8_block", "bf16_gemm": "bf16", "a4w4_gemm": "fp4"}
    for name, dtype in (files | {"a8w8_bpreshuffle_gemm": None, "a8w8_gemm": None}).items():
        rows = pd.read_csv(folder / f"{name}.csv.gz").query("us > 0")
        rows = rows.assign(kind=dtype or rows.q_dtype_w.map(dtype_of))
        for (units, kind), group in rows.groupby(["cu_num", "kind"]):
            yield series(
                *(f"aiter {'fp8' if kind == 'fp8_block' else 'other'} GEMM", AMD[units], group.us, "gemm"),
                **{"dtype": kind, "library": "other" * (name == "a8w8_gemm" and kind == "fp8")},
                **{"m": group.M, "n": group.N, "k": group.K},
            )
    rows = pd.read_csv(folder / "fmoe.csv.gz").query("us > 0 and not flat > 2")
    for (units, *names), group in rows.groupby(["cu_num", "q_dtype_a", "q_dtype_w"]):
        dtype, stored = map(dtype_of, names)
        yield series(
            *("aiter MoE", AMD[units], group.us, "moe"),
            **{"dtype": dtype, "stored_dtype": stored * (stored != dtype), "quantize": dtype != "bf16"},
            **{"tokens": group.token, "experts": group.expert, "top_k": group.topk},
            **{"hidden": group.model_dim, "width": group.inter_dim},
        )


def vidur(folder):
    for gpu in ("a100", "a40", "h100"):
        rows = pd.concat(map(pd.read_csv, sorted(folder.glob(f"{gpu}/*.csv.gz"))))
        hidden, ranks = rows.n_embd, rows.num_tensor_parallel_workers
        wide = rows.n_expanded_embd / ranks
        products = {
            "attn_pre_proj": (hidden * (1 + 2 * rows.n_kv_head / rows.n_head) / ranks, hidden),
            "attn_post_proj": (hidden, hidden / ranks),
            "mlp_up_proj": (wide * (1 + rows.use_gated_mlp), hidden),
            "mlp_down_proj": (hidden, wide),
        }
        times_us = 1e3 * pd.concat(rows[f"time_stats.{name}.median"] for name in products)
        n, k = map(pd.concat, zip(*products.values(), strict=True))
        m = np.tile(rows.num_tokens, len(products))
        yield series("vidur GEMM", gpu, times_us, "gemm", dtype="fp16", m=m, n=n, k=k)


def read_all(folder):
    readers = (aiconfigurator, pipeweave, neusight, aiter, vidur)
    return [series for reader in readers for series in reader(folder / reader.__name__)]

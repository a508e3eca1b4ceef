"""Times `tuner moe` from empty caches, then its picks against the engine's shipped file and its default.

Usage: python benchmarks/moe.py CONFIG.json --engine vllm|sglang [any other option of `tuner moe`]

It needs a GPU, and a layer that the engine ships a file for on that GPU. The three configurations are timed
in turn, with L2 flushed, on routings that the search did not see. The exit status is 1 if a target is missed.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import msgspec
import torch
import triton

from collectors.measure.timing import cold_times_us
from tuner.export.moe_engines import find_engine
from tuner.export.moe_files import nearest_entry
from tuner.moe.layer import Layer
from tuner.moe.operands import make_products
from tuner.moe.routing import choose_experts
from tuner.moe.script import KERNELS

TARGET_S, TARGET_RATIO = 300.0, 1.02
ROUTINGS, ROUNDS, LAUNCHES = 3, 3, 7


def tune(arguments, folder):
    """The command's JSON and its seconds. It runs in `folder`, so that it finds no stored results."""
    config, *options = arguments
    command = [sys.executable, "-P", "-m", "tuner", "moe", str(Path(config).resolve()), *options, "--json"]
    environment = os.environ | {"TRITON_CACHE_DIR": f"{folder}/triton", "XDG_CACHE_HOME": f"{folder}/cache"}
    start = time.monotonic()
    done = subprocess.run(command, cwd=folder, env=environment, stdout=subprocess.PIPE)
    if not done.stdout:
        sys.exit(done.returncode)
    return json.loads(done.stdout), time.monotonic() - start


def shipped_entries(engine, layer):
    file = layer.file(engine, torch.cuda.get_device_name(), triton.__version__)
    if not (entries := find_engine(engine).shipped_entries(file.path())):
        sys.exit(f"{engine} ships no {file.path()}. Choose another layer.")
    return entries


def times_us(kernel, tokens, configs):
    """By name, the mean over routings of each configuration's median time."""
    products, medians = make_products(kernel.layer, tokens), defaultdict(list)
    block_rows = tuple({config["BLOCK_SIZE_M"] for config in configs.values()})
    for _ in range(ROUTINGS):
        routing = kernel.route(choose_experts(kernel.layer, tokens), block_rows)
        graphs, samples = {name: torch.cuda.CUDAGraph() for name in configs}, defaultdict(list)
        for name, config in configs.items():
            kernel.run(*products, routing, config)
            with torch.cuda.graph(graphs[name]):
                kernel.run(*products, routing, config)
        for name in [*configs] * ROUNDS:
            samples[name] += cold_times_us(graphs[name].replay, lambda: None, LAUNCHES)
        for name in configs:
            medians[name].append(statistics.median(samples[name]))
    return {name: statistics.mean(times) for name, times in medians.items()}


def compare(result):
    """Prints a row for each token count. Returns the geometric means of our time over the others'."""
    layer = msgspec.convert(result["layer"], Layer)
    shipped, kernel = shipped_entries(result["engine"], layer), KERNELS[result["engine"]](layer)
    rows = []
    torch.manual_seed(1)
    print("tokens  measured     ours us  shipped us  default us  ours/shipped  default/ours")
    for entry in result["entries"]:
        tokens, default = entry["tokens"], kernel.default_config(entry["tokens"])
        configs = {
            "ours": entry["best"]["config"] if entry["best"] else nearest_entry(shipped, tokens),
            "shipped": nearest_entry(shipped, tokens),
            "default": default,
        }
        rows.append(row := times_us(kernel, tokens, configs))
        times = " ".join(f"{time_us:11.1f}" for time_us in row.values())
        ratios = f"{row['ours'] / row['shipped']:13.3f} {row['default'] / row['ours']:13.3f}"
        print(f"{tokens:6} {entry['measurements']:9} {times} {ratios}", flush=True)
    return [
        statistics.geometric_mean(row["ours"] / row[name] for row in rows) for name in ("shipped", "default")
    ]


def main(arguments):
    if not arguments or not torch.cuda.device_count():
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as folder:
        result, elapsed_s = tune(arguments, folder)
    if result["mode"] != "measured":
        sys.exit("The command only predicted. Drop --gpu and --budget 0.")
    tuned, counts = sum(bool(entry["best"]) for entry in result["entries"]), len(result["entries"])
    print(
        f"{result['engine']} {result['engine_version']} on the {result['gpu']}, Triton {triton.__version__}"
    )
    print(f"Tuned {tuned} of {counts} token counts in {elapsed_s:.0f} s (target: under {TARGET_S:.0f})")
    to_shipped, to_default = compare(result)
    print(f"Ours over the shipped file: {to_shipped:.3f} (target: at most {TARGET_RATIO})")
    print(f"Gain over the default: {1 / to_default:.3f}x")
    sys.exit(tuned < counts or elapsed_s >= TARGET_S or to_shipped > TARGET_RATIO)


if __name__ == "__main__":
    main(sys.argv[1:])

"""Times `tuner moe`, and then its picks against the engine's shipped file and its default.

Needs a GPU, the engine, and a layer that the engine ships a file for on that GPU. The command starts from
empty caches. The three configurations are then timed in turn, with L2 flushed, on routings of tokens to
experts that the search did not see. The exit status is 1 if a target is missed.
"""

import argparse
import json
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

from benchmarks.command_line import new_parser
from benchmarks.processes import tuner_command, with_compile_cache
from collectors.measure.timing import cold_times_us
from tuner.export.moe_engines import find_engine
from tuner.export.moe_files import nearest_entry
from tuner.moe.layer import Layer
from tuner.moe.operands import make_products
from tuner.moe.routing import choose_experts
from tuner.moe.script import KERNELS

TARGET_S = 300.0
TARGET_RATIO = 1.02
"""Our picks may take this many times as long as the shipped file's."""
ROUTINGS = 3
ROUNDS = 3
LAUNCHES_IN_A_ROUND = 7


def tune(model_config, flags):
    """Return the command's JSON and its seconds. It runs in a new folder, so it finds no stored results."""
    command = tuner_command("moe", model_config.resolve(), *flags, "--json")
    with tempfile.TemporaryDirectory() as folder:
        environment = with_compile_cache(f"{folder}/triton") | {"XDG_CACHE_HOME": f"{folder}/cache"}
        began = time.monotonic()
        done = subprocess.run(command, cwd=folder, env=environment, stdout=subprocess.PIPE)
        elapsed_s = time.monotonic() - began
    if not done.stdout:
        sys.exit(done.returncode)
    return json.loads(done.stdout), elapsed_s


def shipped_entries(engine, layer):
    file = layer.file(engine, torch.cuda.get_device_name(), triton.__version__)
    entries = find_engine(engine).shipped_entries(file.path())
    if not entries:
        sys.exit(f"{engine} ships no {file.path()}. Choose another layer.")
    return entries


def median_times_us(kernel, products, routing, configs):
    """Time the named configurations in turn on one routing, and return each one's median."""
    graphs = {}
    for name, config in configs.items():
        kernel.run(*products, routing, config)
        graphs[name] = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graphs[name]):
            kernel.run(*products, routing, config)
    samples_us = defaultdict(list)
    for _ in range(ROUNDS):
        for name, graph in graphs.items():
            samples_us[name] += cold_times_us(graph.replay, lambda: None, LAUNCHES_IN_A_ROUND)
    return {name: statistics.median(samples) for name, samples in samples_us.items()}


def mean_times_us(kernel, tokens, configs):
    """Return the time of each named configuration, in the mean over some random routings."""
    products = make_products(kernel.layer, tokens)
    block_rows = tuple({config["BLOCK_SIZE_M"] for config in configs.values()})
    by_routing = []
    for _ in range(ROUTINGS):
        routing = kernel.route(choose_experts(kernel.layer, tokens), block_rows)
        by_routing.append(median_times_us(kernel, products, routing, configs))
    return {name: statistics.mean(times_us[name] for times_us in by_routing) for name in configs}


def compare(result):
    """Print a row for each token count. Return our time over the shipped file's, and over the default's."""
    layer = msgspec.convert(result["layer"], Layer)
    shipped = shipped_entries(result["engine"], layer)
    kernel = KERNELS[result["engine"]](layer)
    over_shipped = []
    over_default = []
    torch.manual_seed(1)
    print("tokens  measured     ours us  shipped us  default us  ours/shipped  default/ours")
    for entry in result["entries"]:
        tokens = entry["tokens"]
        shipped_config = nearest_entry(shipped, tokens)
        configs = {
            "tuned": entry["best"]["config"] if entry["best"] else shipped_config,
            "shipped": shipped_config,
            "default": kernel.default_config(tokens),
        }
        times_us = mean_times_us(kernel, tokens, configs)
        over_shipped.append(times_us["tuned"] / times_us["shipped"])
        over_default.append(times_us["tuned"] / times_us["default"])
        times = " ".join(f"{time_us:11.1f}" for time_us in times_us.values())
        ratios = f"{over_shipped[-1]:13.3f} {1 / over_default[-1]:13.3f}"
        print(f"{tokens:6} {entry['measurements']:9} {times} {ratios}", flush=True)
    return statistics.geometric_mean(over_shipped), statistics.geometric_mean(over_default)


def main():
    parser = new_parser(__doc__)
    parser.add_argument("config", type=Path, help="the model's config.json")
    parser.add_argument("flags", nargs=argparse.REMAINDER, help="for `tuner moe`, such as --engine vllm")
    options = parser.parse_args()
    if not torch.cuda.device_count():
        sys.exit("This benchmark needs a GPU.")
    result, elapsed_s = tune(options.config, options.flags)
    if result["mode"] != "measured":
        sys.exit("The command only predicted. Drop --gpu and --budget 0.")
    counts = len(result["entries"])
    tuned = sum(1 for entry in result["entries"] if entry["best"])
    engine = f"{result['engine']} {result['engine_version']}"
    print(f"{engine} on the {result['gpu']}, Triton {triton.__version__}")
    print(f"Tuned {tuned} of {counts} token counts in {elapsed_s:.0f} s (target: under {TARGET_S:.0f})")
    over_shipped, over_default = compare(result)
    print(f"Ours over the shipped file: {over_shipped:.3f} (target: at most {TARGET_RATIO})")
    print(f"Gain over the default: {1 / over_default:.3f}x")
    if tuned < counts or elapsed_s >= TARGET_S or over_shipped > TARGET_RATIO:
        sys.exit(1)

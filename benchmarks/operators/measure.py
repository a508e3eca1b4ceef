"""Records the time and power of three transformers, and the time of random products.

Needs a GPU. `python -m benchmarks operators --measured` compares the file with the model's forecasts.
"""

import json
import math
import random
from functools import partial
from pathlib import Path

import torch

from benchmarks.command_line import new_parser
from benchmarks.operators.transformer import Transformer, random_tensor
from collectors.measure import timing

VOCABULARY = 128256


def llama_config(layers, hidden, width, heads, kv_heads):
    return {
        "model_type": "llama",
        "vocab_size": VOCABULARY,
        "num_hidden_layers": layers,
        "hidden_size": hidden,
        "intermediate_size": width,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
    }


MODELS = {
    "0.5B": llama_config(layers=24, hidden=896, width=4864, heads=14, kv_heads=2),
    "3B": llama_config(layers=28, hidden=3072, width=8192, heads=24, kv_heads=8),
    "13B": llama_config(layers=40, hidden=5120, width=17408, heads=40, kv_heads=8),
}
TOY_MODEL = llama_config(layers=16, hidden=256, width=1024, heads=4, kv_heads=2)
KERNELS_IN_A_LAYER = 10
STEPS = (
    ("decode", 1, 256),
    ("decode", 16, 2048),
    ("decode", 128, 1024),
    ("prefill", 1, 128),
    ("prefill", 1, 1024),
    ("prefill", 4, 4096),
)
"""Each is a phase, a number of sequences, and the tokens in each."""
QUEUED_MS = 60
"""Asking for the power takes milliseconds, so this much work is queued at a time."""
PRODUCTS = 100
WEIGHTS_PER_PRODUCT = 6


def mean_time_ms(step, count):
    start = torch.cuda.Event(enable_timing=True)
    end = torch.cuda.Event(enable_timing=True)
    start.record()
    for _ in range(count):
        step()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / count


def sustained(step):
    """Return the time and the power of a step that is repeated with no pause."""
    count = math.ceil(QUEUED_MS / mean_time_ms(step, 1))
    batch_ends = []

    def keep_busy():
        for _ in range(count):
            step()
        batch_ends.append(torch.cuda.Event())
        batch_ends[-1].record()
        batch_ends[max(0, len(batch_ends) - 2)].synchronize()  # The last batch stays queued.

    power_w = timing.telemetry().mean_power_w(keep_busy, settle_s=0.6, window_s=0.9)
    return {"time_ms": mean_time_ms(step, 3 * count if count > 1 else 1), "power_w": power_w}


def launch_us():
    """Return what this host takes to launch a kernel, from a toy model that leaves the GPU idle."""
    toy = Transformer(TOY_MODEL)
    step = partial(toy.step, torch.zeros(1, 1, dtype=torch.long, device="cuda"), toy.new_cache(1, 16))
    step()
    return 1e3 * mean_time_ms(step, 30) / (KERNELS_IN_A_LAYER * TOY_MODEL["num_hidden_layers"])


def measure_steps():
    """Yield a record for each model and step, in a CUDA graph. The smallest step is also run without one."""
    for size, config in MODELS.items():
        model = Transformer(config)
        for phase, batch, context in STEPS:
            new_tokens = context if phase == "prefill" else 1
            tokens = torch.randint(VOCABULARY, (batch, new_tokens), device="cuda")
            step = partial(model.step, tokens, model.new_cache(batch, context))
            step()
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph):
                step()
            case = {"size": size, "config": config, "phase": phase, "batch": batch, "context": context}
            yield case | {"graphs": True} | sustained(graph.replay)
            if batch == 1 and phase == "decode":
                yield case | {"graphs": False} | sustained(step)


def product_time_us(m, n, k):
    x = random_tensor(m, k)
    weights = [random_tensor(n, k) for _ in range(WEIGHTS_PER_PRODUCT)]

    def launch():
        for weight in weights:
            torch.nn.functional.linear(x, weight)

    launch()
    measurement = timing.measure(launch, lambda: None, "graph", timing.THOROUGH, rough_us=100.0)
    return measurement.time_us / len(weights)


def measure_products():
    generator = random.Random(0)
    for _ in range(PRODUCTS):
        m = round(2 ** generator.uniform(0, 13))
        n = 64 * round(2 ** generator.uniform(2, 8))
        k = 64 * round(2 ** generator.uniform(2, 8))
        yield {"m": m, "n": n, "k": k, "time_us": product_time_us(m, n, k)}


def main():
    parser = new_parser(__doc__)
    parser.add_argument("out", type=Path, metavar="OUT.json")
    options = parser.parse_args()
    document = {"gpu": torch.cuda.get_device_name(), "launch_us": launch_us(), "steps": [], "products": []}
    try:
        document["steps"].extend(measure_steps())
        document["products"].extend(measure_products())
    finally:  # What was measured before a failure is kept.
        options.out.write_text(json.dumps(document, indent=1))

"""Times transformers of three sizes on this GPU, with their power, for `accuracy.py --measured`.

Usage: python benchmarks/operators/measure.py OUT.json
"""

import json
import math
import random
import sys
from functools import partial

import torch
import transformer

from collectors.measure import timing

KEYS = ("num_hidden_layers", "hidden_size", "intermediate_size", "num_attention_heads", "num_key_value_heads")
SIZES = {"0.5B": (24, 896, 4864, 14, 2), "3B": (28, 3072, 8192, 24, 8), "13B": (40, 5120, 17408, 40, 8)}
TOY_LAYERS, KERNELS_IN_A_LAYER = 16, 10
STEPS = (
    *(("decode", 1, 256), ("decode", 16, 2048), ("decode", 128, 1024)),
    *(("prefill", 1, 128), ("prefill", 1, 1024), ("prefill", 4, 4096)),
)


def timed_ms(step, count):
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record()
    for _ in range(count):
        step()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / count


def sustained(step):
    """Milliseconds for each call, and watts. Asking for the power takes milliseconds, so much is queued."""
    count, ends = math.ceil(60 / timed_ms(step, 1)), []

    def keep_busy():
        for _ in range(count):
            step()
        ends.append(torch.cuda.Event())
        ends[-1].record()
        ends[max(0, len(ends) - 2)].synchronize()

    power_w = timing.telemetry().mean_power_w(keep_busy, 0.6, 0.9)
    return {"time_ms": timed_ms(step, 3 * count if count > 1 else 1), "power_w": power_w}


def config_of(values):
    return {"model_type": "llama", "vocab_size": 128256, **dict(zip(KEYS, values, strict=True))}


def launch_us():
    """What this host takes for a kernel, from a toy model that leaves the GPU idle."""
    toy = transformer.Transformer(config_of((TOY_LAYERS, 256, 1024, 4, 2)))
    step = partial(toy.step, torch.zeros(1, 1, dtype=torch.long, device="cuda"), toy.new_cache(1, 16))
    step()
    return 1e3 * timed_ms(step, 30) / (KERNELS_IN_A_LAYER * TOY_LAYERS)


def steps():
    for size, values in SIZES.items():
        model = transformer.Transformer(config := config_of(values))
        for phase, batch, context in STEPS:
            tokens = torch.randint(128256, (batch, context if phase == "prefill" else 1), device="cuda")
            step = partial(model.step, tokens, model.new_cache(batch, context))
            step()
            with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
                step()
            case = {"size": size, "config": config, "phase": phase, "batch": batch, "context": context}
            yield case | {"graphs": True} | sustained(graph.replay)
            if batch == 1 and phase == "decode":
                yield case | {"graphs": False} | sustained(step)


def products():
    chance = random.Random(0)
    for _ in range(100):
        m, n, k = round(2 ** chance.uniform(0, 13)), *(64 * round(2 ** chance.uniform(2, 8)) for _ in "nk")
        x, weights = transformer.random(m, k), [transformer.random(n, k) for _ in range(6)]

        def launch(x=x, weights=weights):
            for weight in weights:
                torch.nn.functional.linear(x, weight)

        launch()
        timed = timing.measure(launch, lambda: None, "graph", timing.THOROUGH, 100.0)
        yield {"m": m, "n": n, "k": k, "time_us": timed.time_us / len(weights)}


if __name__ == "__main__":
    document = {"gpu": torch.cuda.get_device_name(), "launch_us": launch_us(), "steps": [], "products": []}
    try:
        document["steps"].extend(steps())
        document["products"].extend(products())
    finally:
        with open(sys.argv[1], "w") as file:
            json.dump(document, file, indent=1)

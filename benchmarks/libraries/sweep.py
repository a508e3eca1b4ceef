"""Sweeps the kernels of Liger-Kernel, fla-core and FlagGems into a dataset, with a family for each operation.

Usage: python benchmarks/libraries/sweep.py training|sealed --out FOLDER [NAME...]

`training` is `operations.py`, and `sealed` is `sealed_operations.py`. Spaces are inferred. A repeat resumes.
"""

import argparse
import math
from pathlib import Path

from benchmarks.libraries import sealed_operations
from collectors.capture.find_script import find_script
from collectors.dataset.families import KernelFamily
from tuner.commands.collect.collect import collect
from tuner.commands.collect.request import CollectRequest

HERE = Path(__file__).resolve().parent
TRAINING = {
    "liger": "fused_add_rms_norm group_norm poly_norm dyt softmax sparsemax jsd tvd",
    "fla": """chunk_simple_gla chunk_gla chunk_gated_delta_rule fused_recurrent_gla fused_recurrent_delta_rule
        fused_recurrent_hgrn parallel_attn rms_norm gated_norm rotary cross_entropy short_convolution""",
    "gems": "bmm mv add log_softmax layer_norm rms_norm sum argmax cumsum triu embedding index_select topk",
}


def families(part):
    if part == "sealed":
        scripts = {name: ("sealed_operations.py", name) for name in sealed_operations.NAMES}
    else:
        pairs = [(library, name) for library, names in TRAINING.items() for name in names.split()]
        scripts = {"_".join(pair): ("operations.py", *pair) for pair in pairs}
    return [
        KernelFamily(name, (find_script(HERE / file, tuple(words)),))
        for name, (file, *words) in scripts.items()
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["training", "sealed"])
    parser.add_argument("names", nargs="*")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--configs", type=int, default=48)
    parser.add_argument("--time-limit", type=float, default=math.inf)
    parser.add_argument("--compile-for")
    options = parser.parse_intermixed_args()
    request = CollectRequest(
        options.out, configs=options.configs, time_limit_s=options.time_limit, compile_for=options.compile_for
    )
    chosen = [family for family in families(options.part) if family.name in (options.names or [family.name])]
    print(collect(request, print, families=chosen))


if __name__ == "__main__":
    main()

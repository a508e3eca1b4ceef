"""Forecasts of our own convolution, against benchmark_hub's times of another source with the same parameters.

Usage: python benchmarks/cuda/convolution.py $DATA/benchmark_hub/convolution_milo [--rows 200] [GPU...]

Needs NVRTC, and hipRTC for the two AMD GPUs. Each of a random sample of the rows is compiled and ranked,
and the sample is then searched by replay.
"""

import argparse
import gzip
import json
import random
import tempfile
from pathlib import Path

from scoring import Row, describe, random_loss, rank, search_loss

HERE = Path(__file__).resolve().parent
GPUS = {
    "A100": "A100-PCIe-40GB",
    "A4000": HERE / "A4000.toml",
    "MI250X": "MI250X",
    "W6600": HERE / "W6600.toml",
}
BUDGETS = (5, 10, 25)


def sample(path, count):
    table = json.loads(gzip.decompress(path.read_bytes()))
    rows = [own for own in table["cache"].values() if isinstance(own["time"], float)]
    return [
        Row({name: own[name] for name in table["tune_params_keys"]}, 1000 * own["time"])
        for own in random.Random(0).sample(rows, count)
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("gpus", nargs="*", default=list(GPUS))
    parser.add_argument("--rows", type=int, default=200)
    options = parser.parse_args()
    for name in options.gpus:
        rows, source = sample(options.folder / f"{name}.json.gz", options.rows), HERE / "convolution.cu"
        print(name, describe(rank(source, GPUS[name], rows)), flush=True)
        with tempfile.TemporaryDirectory() as folder:
            for budget in BUDGETS:
                ours = search_loss(source, GPUS[name], rows, budget, Path(folder))
                print(f"  after {budget}: {ours:.1%} off the best, at random {random_loss(rows, budget):.1%}")


if __name__ == "__main__":
    main()

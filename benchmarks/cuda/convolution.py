"""Sets forecasts of our own convolution against benchmark_hub's times on four GPUs.

Those times are of another source with the same parameters. Each of a random sample of the rows is compiled
and ranked, and the sample is then searched by replay. It needs no GPU, but NVRTC, and hipRTC for AMD's two.
"""

import gzip
import json
import random
from pathlib import Path

from benchmarks.command_line import new_parser
from benchmarks.cuda.scoring import random_loss, score_ranking, search_losses

HERE = Path(__file__).resolve().parent
SOURCE = HERE / "convolution.cu"
GPUS = {
    "A100": "A100-PCIe-40GB",
    "A4000": HERE / "A4000.toml",
    "MI250X": "MI250X",
    "W6600": HERE / "W6600.toml",
}
"""For each of benchmark_hub's GPUs, the name or the file of its spec."""
BUDGETS = (5, 10, 25)


def sample_table(path, count):
    """Return some working rows of a Kernel Tuner cache, as configurations with their microseconds."""
    cache = json.loads(gzip.decompress(path.read_bytes()))
    working = [entry for entry in cache["cache"].values() if isinstance(entry["time"], float)]
    table = []
    for entry in random.Random(0).sample(working, count):
        config = {name: entry[name] for name in cache["tune_params_keys"]}
        table.append((config, 1000 * entry["time"]))
    return table


def main():
    parser = new_parser(__doc__)
    parser.add_argument("folder", type=Path, help="$DATA/benchmark_hub/convolution_milo")
    parser.add_argument("gpus", nargs="*", default=list(GPUS), help=f"any of {', '.join(GPUS)}")
    parser.add_argument("--rows", type=int, default=200)
    options = parser.parse_intermixed_args()
    for name in options.gpus:
        table = sample_table(options.folder / f"{name}.json.gz", options.rows)
        ranked, score = score_ranking(SOURCE, GPUS[name], table)
        print(f"{name} {ranked} rows: {score}", flush=True)
        for budget, loss in zip(BUDGETS, search_losses(SOURCE, GPUS[name], table, BUDGETS), strict=True):
            print(f"  after {budget}: {loss:.1%} off the best, at random {random_loss(table, budget):.1%}")

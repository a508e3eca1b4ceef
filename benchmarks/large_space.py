"""Takes the time and memory of a search in spaces of 10^4 and 10^8 combinations.

No GPU is needed. The real compiler and model run, from cold caches, and a made-up device answers with the
forecast, off by a few percent. Each space is searched in a process of its own.
"""

import math
import random
import resource
import subprocess
import tempfile
import time

from benchmarks import ROOT
from benchmarks.command_line import new_parser
from benchmarks.processes import python_command, with_compile_cache
from collectors.capture.find_script import find_script
from collectors.devices.device import Device
from collectors.records.outcomes import Measurement
from collectors.worker_pool import WorkerPool
from hardware_specs import load_gpu
from tuner.backends.registry import infer_space
from tuner.search.loop import Search
from tuner.search.predictor import Predictor
from tuner.search.proposers import default_proposers
from tuner.space.space import combinations, listed_configs

BLOCKS = (16, 32, 64, 128, 256)
COMMON = {
    "BLOCK_M": BLOCKS,
    "BLOCK_N": BLOCKS,
    "BLOCK_K": BLOCKS,
    "num_warps": (2, 4, 8, 16),
    "num_stages": (1, 2, 3, 4, 5),
}
SPACES = {
    "small": COMMON | {"GROUP_M": (1, 4, 8, 16), "maxnreg": (0,)},
    "large": COMMON | {"GROUP_M": tuple(range(1, 401)), "maxnreg": (0, *range(156, 255))},
}


class MadeUpDevice(Device):
    """A device on which a configuration takes its forecast time, within 5%."""

    def __init__(self, pool):
        self._pool = pool

    def measure(self, config):
        [candidate] = self._pool.add([config])
        return Measurement(time_us=candidate.cost * random.Random(str(config)).uniform(0.95, 1.05))


def search_in_this_process(values, budget):
    began = time.monotonic()
    gpu = load_gpu("H100")
    with WorkerPool() as workers:
        capture = workers.capture(find_script(ROOT / "examples/matmul.py"), gpu, on_gpu=False)
        launch = capture.launches[0]
        space = infer_space(launch, capture.compiler, gpu, values)
        pool = Predictor(capture.compiler, gpu).pool(launch, space)
        search = Search(pool, default_proposers(0), MadeUpDevice(pool), lambda trial: None, repeatable=False)
        search.run(listed_configs(launch, space.values), budget)
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(
        f"10^{math.log10(combinations(space.values)):.0f}: {time.monotonic() - began:.0f} s,",
        f"{peak_mb:.0f} MB in the search's process;",
        f"{len(pool.candidates)} forecast, {search.spent} measured, best {search.best()[0].time_us:.1f} us",
    )


def main():
    parser = new_parser(__doc__)
    parser.add_argument("budget", type=int)
    parser.add_argument("--space", choices=SPACES, help="search only this one, with the caches as they are")
    options = parser.parse_args()
    if options.space:
        search_in_this_process(SPACES[options.space], options.budget)
        return
    for name in SPACES:
        command = python_command("-m", "benchmarks", "large-space", options.budget, "--space", name)
        with tempfile.TemporaryDirectory() as cache:
            subprocess.run(command, cwd=ROOT, env=with_compile_cache(cache), check=True)

"""The time and memory of a search in spaces of 10^4 and 10^8 combinations, with no GPU and cold caches.

Usage: python benchmarks/large_space.py BUDGET

The real compiler and model run. A made-up device answers with the forecast, off by a few percent.
"""

import math
import os
import random
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from collectors.capture.find_script import find_script
from collectors.devices.device import Device
from collectors.process.worker_pool import WorkerPool
from collectors.records.outcomes import Measurement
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
    "small": {"GROUP_M": (1, 4, 8, 16), "maxnreg": (0,)},
    "large": {"GROUP_M": tuple(range(1, 401)), "maxnreg": (0, *range(156, 255))},
}


class MadeUp(Device):
    def __init__(self, pool):
        self._pool = pool

    def measure(self, config):
        return Measurement(
            time_us=self._pool.add([config])[0].cost * random.Random(str(config)).uniform(0.95, 1.05)
        )


def search_once(budget, name):
    start, gpu = time.monotonic(), load_gpu("H100")
    with WorkerPool() as workers:
        capture = workers.capture(
            find_script(Path(__file__).parents[1] / "examples/matmul.py"), gpu, on_gpu=False
        )
        launch = capture.launches[0]
        space = infer_space(launch, capture.compiler, gpu, COMMON | SPACES[name])
        pool = Predictor(capture.compiler, gpu).pool(launch, space)
        search = Search(pool, default_proposers(0), MadeUp(pool), lambda trial: None, repeatable=False)
        search.run(listed_configs(launch, space.values), int(budget))
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(
        f"10^{math.log10(combinations(space.values)):.0f}: {time.monotonic() - start:.0f} s,",
        f"{peak_mb:.0f} MB in the search's process;",
        f"{len(pool.candidates)} forecast, {search.spent} measured, best {search.best()[0].time_us:.1f} us",
    )


if __name__ == "__main__":
    if sys.argv[2:]:
        sys.exit(search_once(*sys.argv[1:]))
    for space_name in SPACES:
        with tempfile.TemporaryDirectory() as folder:
            subprocess.run(
                [sys.executable, __file__, sys.argv[1], space_name],
                env=os.environ | {"TRITON_CACHE_DIR": folder},
                check=True,
            )

"""How many library kernels whose host uses a block size have it tuned. It needs no GPU.

Usage: python benchmarks/libraries/frozen.py [LIBRARY...]

Needs liger-kernel, fla-core and flag_gems. A constant counts if, with the script's grid left as it is, it is
frozen for a grid's or a buffer's sake, and the host divides by it. Each kernel is counted once.
"""

import sys
from pathlib import Path

from collectors.capture.find_script import find_script
from collectors.process.worker_pool import WorkerPool
from hardware_specs import load_gpu
from tuner.space.host_grid import with_grid_terms
from tuner.space.infer import infer_space

SCRIPT, GPU = Path(__file__).with_name("operations.py"), load_gpu("H100")


def main():
    for library in sys.argv[1:] or ["liger", "fla", "gems"]:
        with WorkerPool() as workers:
            capture = workers.capture(find_script(SCRIPT, (library,)), GPU, on_gpu=False)
            launches = list({launch.source: launch for launch in capture.launches}.values())
            for launch, regridded in zip(launches, with_grid_terms(launches, capture.compiler), strict=True):
                before = infer_space(launch, capture.compiler, GPU, {}, checked=True).frozen
                after = infer_space(regridded, capture.compiler, GPU, {}, checked=True).frozen
                for name, why in before.items():
                    if "host" in why or "buffer" in why:
                        print(
                            launch.kernel,
                            name,
                            launch.constants[name],
                            launch.key.grid,
                            "|",
                            why[:70],
                            "|",
                            [(t.axis, t.size) for t in regridded.grid_terms if t.constant == name],
                            after.get(name, "TUNED")[:60] if after.get(name) != why else "same",
                            flush=True,
                        )


if __name__ == "__main__":
    main()

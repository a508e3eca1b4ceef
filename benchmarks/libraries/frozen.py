"""How many library kernels whose host uses a block size have it tuned. It needs no GPU.

Usage: python benchmarks/libraries/frozen.py [LIBRARY...]

Needs liger-kernel, fla-core and flag_gems. A kernel counts, once, if a constant that sizes a tile is frozen
for a grid's or a buffer's sake while its launch is taken as it is.
"""

import sys
from collections import Counter
from pathlib import Path

from collectors.capture.find_script import find_script
from collectors.process.worker_pool import WorkerPool
from collectors.source.host_function import HostSource
from hardware_specs import load_gpu
from tuner.backends.host.space import block_sizes, host_space
from tuner.backends.registry import infer_space
from tuner.tuning.capturing import capture_to_tune

SCRIPT, GPU = Path(__file__).with_name("operations.py"), load_gpu("H100")


def outcome(launch, capture):
    """None if nothing is frozen for the host's sake."""
    frozen = infer_space(launch.with_details(grid_terms=()), capture.compiler, GPU, {}, checked=True).frozen
    tied = (name for name, reason in frozen.items() if "host" in reason or "buffer" in reason)
    if not (names := {name for name in tied if block_sizes(launch, name, capture.compiler)}):
        return None
    if names & infer_space(launch, capture.compiler, GPU, {}, checked=True).values.keys():
        return "tuned, with its grid"
    hosts = (host for host in capture.launches if launch.call_digest in host.details.inner)
    if any(names & host_space(host, capture.compiler, {}).values.keys() for host in hosts):
        return "tuned, with its function"
    source = HostSource.of(launch)
    return "frozen" if source and any(map(source.divides_by, names)) else "frozen; the caller divides by none"


def main():
    for library in sys.argv[1:] or ["liger", "fla", "gems"]:
        with WorkerPool() as workers:
            scripts = [find_script(SCRIPT, (library,))]
            capture = capture_to_tune(workers, scripts, GPU, None, False, True, lambda _: None)
            kernels = {launch.source: launch for launch in capture.launches if not launch.is_host}.values()
            outcomes = [(launch.kernel, found) for launch in kernels if (found := outcome(launch, capture))]
        print(*(f"{name:60}{found}" for name, found in outcomes), sep="\n")
        print(f"{library}: of {len(kernels)} kernels, {dict(Counter(found for _, found in outcomes))}")


if __name__ == "__main__":
    main()

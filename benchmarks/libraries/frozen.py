"""Counts the library kernels whose block size is tuned, although the host uses it too.

Needs no GPU, but liger-kernel, fla-core and flag_gems. A kernel counts, once, if a constant that sizes a tile
would be frozen for a grid's or a buffer's sake, were its launch taken as it is. That constant can still be
tuned if the grid is made to follow it, or if the host's function is tuned whole.
"""

from collections import Counter

from benchmarks import SCRIPTS
from benchmarks.command_line import new_parser
from collectors.capture.find_script import find_script
from collectors.records.launch_details import TritonDetails
from collectors.source.host_function import HostSource
from collectors.worker_pool import WorkerPool
from hardware_specs import load_gpu
from tuner.backends.host.space import block_sizes, host_space
from tuner.backends.registry import infer_space
from tuner.tuning.capturing import capture_to_tune

GPU = load_gpu("H100")


def blocks_used_by_host(launch, compiler):
    """Return the names of the block sizes that are frozen for the host's sake if the grid stays as it is."""
    space = infer_space(launch.with_details(grid_terms=()), compiler, GPU, {}, checked=True)
    names = set()
    for name, reason in space.frozen.items():
        if ("host" in reason or "buffer" in reason) and block_sizes(launch, name, compiler):
            names.add(name)
    return names


def outcome_of(launch, capture):
    """Return what becomes of a launch's block sizes that the host uses, or None if it uses none."""
    names = blocks_used_by_host(launch, capture.compiler)
    if not names:
        return None
    if names & infer_space(launch, capture.compiler, GPU, {}, checked=True).values.keys():
        return "tuned, with its grid"
    callers = [host for host in capture.launches if launch.call_digest in host.details.inner]
    if any(names & host_space(caller, capture.compiler, {}).values.keys() for caller in callers):
        return "tuned, with its function"
    source = HostSource.of(launch)
    if source and any(map(source.divides_by, names)):
        return "frozen"
    return "frozen; the caller divides by none"


def report(library):
    scripts = [find_script(SCRIPTS / "operations.py", (library,))]
    counts = Counter()
    with WorkerPool() as workers:
        capture = capture_to_tune(
            workers, scripts, GPU, kernel=None, on_gpu=False, checked=True, on_launches=lambda *_: None
        )
        kernel_launches = [launch for launch in capture.launches if isinstance(launch.details, TritonDetails)]
        launches_by_source = {launch.source: launch for launch in kernel_launches}
        for launch in launches_by_source.values():
            if outcome := outcome_of(launch, capture):
                counts[outcome] += 1
                print(f"{launch.kernel:60}{outcome}")
    print(f"{library}: of {len(launches_by_source)} kernels, {dict(counts)}")


def main():
    parser = new_parser(__doc__)
    parser.add_argument("libraries", nargs="*", default=["liger", "fla", "gems"], help="liger, fla or gems")
    for library in parser.parse_args().libraries:
        report(library)

"""`tuner collect`: sweeps a script, or the built-in corpus, into a dataset."""

import math
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from collectors.capture.find_script import find_script
from collectors.dataset.families import KernelFamily, corpus
from collectors.dataset.rows import Row, make_folder, read_rows
from collectors.devices.factory import DeviceFactory
from collectors.errors import InputError, RunError
from collectors.io.specs import read_gpu
from collectors.process.worker_pool import WorkerPool
from tuner.commands.collect.request import Collected, CollectRequest
from tuner.commands.collect.scheduler import SweepScheduler
from tuner.target import local_spec


def collect(
    request: CollectRequest,
    report: Callable[[str], None],
    existing: Sequence[Row] | None = None,
    headline: bool = True,
    families: Sequence[KernelFamily] = (),
) -> Collected:
    """Skips the rows in `existing`, by default the dataset's. With `headline`, first reports the GPU."""
    deadline = time.monotonic() + request.time_limit_s
    families = families or families_of(request)
    compile_for = read_gpu(request.compile_for) if request.compile_for else None
    existing = existing_rows(request.out) if existing is None else existing
    with WorkerPool(request.devices[0] if request.devices else None) as workers:
        device_factory = DeviceFactory(workers, request.devices)
        machine = workers.machine(probe_gpu=False) if compile_for else device_factory.machine()
        if not (gpu := compile_for or local_spec(machine)):
            raise RunError(
                "there is no GPU to measure on. `--compile-for GPU` collects compiler facts alone."
            )
        if headline:
            report(
                f"Compiling for the {gpu.name}." if compile_for else f"Measuring on the {machine.gpu_name}."
            )
        return SweepScheduler(request, device_factory, machine, gpu, existing, deadline, report).run(families)


def existing_rows(out: Path) -> list[Row]:
    return read_rows([make_folder(out)], without=("options", "facts", "workload"))


def families_of(request: CollectRequest) -> list[KernelFamily]:
    if request.script and request.families:
        raise InputError("--family picks from the built-in corpus. Give either that or a script.")
    if request.script:
        scripts = (find_script(request.script, request.arguments, request.seed),)
        return [KernelFamily(request.script.stem, scripts)]
    if request.overrides or request.kernel:
        raise InputError("--space and --kernel apply to a script. Use --family to narrow the corpus.")
    # Small spaces go first, and leave the time that they do not need to the large ones.
    return sorted(corpus(request.families), key=lambda family: math.prod(map(len, family.space.values())))

"""`tuner collect`: sweeps a script, or the built-in corpus of kernels, into a dataset on this machine.

To sweep a kernel is to compile and time a sample of its configurations, each of which gives rows of the
dataset. A family is a script with the shapes to run it at. This module chooses the families and the GPU, and
`SweepScheduler` does the rest.
"""

import math
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from collectors.capture.find_script import find_script
from collectors.dataset.families import KernelFamily, corpus
from collectors.dataset.rows import DatasetRow, make_folder, read_rows
from collectors.devices.factory import DeviceFactory
from collectors.errors import InputError, RunError
from collectors.io.specs import read_gpu
from collectors.worker_pool import WorkerPool
from tuner.commands.collect.request import Collected, CollectRequest
from tuner.commands.collect.scheduler import SweepScheduler
from tuner.target import local_spec


def collect(
    request: CollectRequest,
    report: Callable[[str], None],
    existing: Sequence[DatasetRow] | None = None,
    headline: bool = True,
    families: Sequence[KernelFamily] = (),
) -> Collected:
    """Add rows to the dataset, and pass each line of progress to `report`.

    Configurations in `existing`, by default the dataset's rows, are not repeated. With `headline`, the first
    line names the GPU. Any `families` are swept in place of those that the request names.
    """
    deadline = time.monotonic() + request.time_limit_s
    families = families or families_of(request)
    compile_target = read_gpu(request.compile_for) if request.compile_for else None
    if existing is None:
        existing = existing_rows(request.out)
    first_device = request.devices[0] if request.devices else None
    with WorkerPool(first_device) as workers:
        device_factory = DeviceFactory(workers, request.devices)
        machine = workers.machine(probe_gpu=False) if compile_target else device_factory.machine()
        gpu = compile_target or local_spec(machine)
        if not gpu:
            raise RunError(
                "there is no GPU to measure on. `--compile-for GPU` collects compiler facts alone."
            )
        if headline and compile_target:
            report(f"Compiling for the {gpu.name}.")
        elif headline:
            report(f"Measuring on the {machine.gpu_name}.")
        scheduler = SweepScheduler(request, device_factory, machine, gpu, existing, deadline, report)
        return scheduler.run(families)


def existing_rows(dataset: Path) -> list[DatasetRow]:
    """Create the dataset's folder if need be, and read its rows without their bulky columns."""
    return read_rows([make_folder(dataset)], without=("options", "facts", "workload"))


def families_of(request: CollectRequest) -> list[KernelFamily]:
    """Return the user's script as a single family, or else the requested families of the corpus."""
    if request.script and request.families:
        raise InputError("--family picks from the built-in corpus. Give either that or a script.")
    if request.script:
        script = find_script(request.script, request.arguments, request.seed)
        return [KernelFamily(name=request.script.stem, shapes=(script,))]
    if request.overrides or request.kernel:
        raise InputError("--space and --kernel apply to a script. Use --family to narrow the corpus.")
    # Small spaces go first, and leave the time that they do not need to the large ones.
    return sorted(corpus(request.families), key=_count_configs)


def _count_configs(family: KernelFamily) -> int:
    return math.prod(len(values) for values in family.space.values())

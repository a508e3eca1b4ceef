"""Captures a run's launches, with the grids and the host functions that must follow their block sizes."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from collectors.process.worker_pool import Capture, WorkerPool, only_kernel
from collectors.records.launch import Launch
from collectors.records.script import Script
from hardware_specs import GpuSpec
from tuner.backends.host.space import marks_for, with_marked_choices
from tuner.backends.registry import with_geometry


def capture_to_tune(
    workers: WorkerPool,
    scripts: Sequence[Script],
    gpu: GpuSpec,
    kernel: str | None,
    on_gpu: bool,
    checked: bool,
    on_launches: Callable[[Sequence[Launch]], None],
) -> Capture:
    """The scripts run again if a host function needs marks. `on_launches` gets the first run's at once.

    Unless results will be `checked`, only a function that `kernel` names is marked.
    """
    capture = workers.capture_all(scripts, gpu, on_gpu, hosts=True)

    def wanted(launch: Launch) -> bool:
        function = launch.details.caller.function.rpartition(".")[2] if launch.details.caller else ""
        return kernel == function or (checked and kernel in (None, launch.kernel))

    launches = [launch for launch in capture.launches if wanted(launch) or kernel in (None, launch.kernel)]
    on_launches(launches)
    launches = list(with_geometry(launches, capture.compiler))
    if not (marked := marks_for(list(filter(wanted, launches)), capture.compiler, gpu)):
        return only_kernel(replace(capture, launches=tuple(launches) or capture.launches), kernel)
    capture.close()
    again = workers.capture_all(
        [replace(script, marked=marked) for script in scripts], gpu, on_gpu, hosts=True
    )
    again.compiler.inherit(capture.compiler)
    first = {launch.call_digest: launch for launch in launches}
    launches = [
        launch.with_geometry_of(known)
        for launch in again.launches
        for known in [first.get(launch.call_digest, launch)]
    ]
    return only_kernel(replace(again, launches=with_marked_choices(launches, again.compiler, gpu)), kernel)

"""Captures the launches of a run: it runs the scripts in a child process, and records each distinct call.

Three things are worked out on top of a plain capture:
- The constants that follow the sizes, and so do not divide a family.
- The geometry of each launch, which is how its grid follows its constants.
- Marks. A host function may use a block size for more than the grid, such as to size a buffer. A mark names
  such a value in the function's source, so that the function can be run with other values, and tuned whole.
  The scripts must then be captured a second time, with the marks in place.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

from collectors.records.launch import Launch
from collectors.records.script import Script
from collectors.worker_pool import Capture, WorkerPool, only_kernel
from hardware_specs import GpuSpec
from tuner.backends.host.space import marks_for, with_marked_choices
from tuner.backends.registry import with_geometry
from tuner.rules.size_constants import with_joined_families
from tuner.winners.rule import Rule


def capture_to_tune(
    workers: WorkerPool,
    scripts: Sequence[Script],
    gpu: GpuSpec,
    kernel: str | None,
    on_gpu: bool,
    checked: bool,
    on_launches: Callable[[Capture, Sequence[Launch]], None],
    stored_rules: Sequence[Rule] = (),
) -> Capture:
    """Capture the launches of the kernel or host function that `kernel` names, or all if it is None.

    `on_gpu` runs the scripts on the real GPU, and not on a fake `gpu`. Unless results will be `checked` on a
    GPU, only a function that `kernel` names is marked. `on_launches` is called as soon as the launches
    of the first capture are known, with that capture and the launches that are asked for. A launch may join
    the family of one of the `stored_rules`.
    """

    def is_asked_for(launch: Launch) -> bool:
        return kernel in (None, launch.kernel)

    def may_mark_caller(launch: Launch) -> bool:
        return kernel == _caller_name(launch) or (checked and is_asked_for(launch))

    first = workers.capture_all(scripts, gpu, on_gpu, hosts=True)
    wanted = [launch for launch in first.launches if is_asked_for(launch) or may_mark_caller(launch)]
    wanted = with_joined_families(wanted, stored_rules, first.compiler)
    on_launches(first, wanted)
    launches = with_geometry(wanted, first.compiler)
    marks = marks_for([launch for launch in launches if may_mark_caller(launch)], first.compiler, gpu)
    if not marks:
        # With no match, `only_kernel` needs all the launches for its error message.
        return only_kernel(replace(first, launches=launches or first.launches), kernel)

    first.close()
    marked_scripts = [replace(script, marked=marks) for script in scripts]
    second = workers.capture_all(marked_scripts, gpu, on_gpu, hosts=True)
    second.compiler.inherit(first.compiler)
    recaptured = with_joined_families(second.launches, stored_rules, second.compiler)
    recaptured = _with_known_geometry(recaptured, launches)
    with_choices = with_marked_choices(recaptured, second.compiler, gpu)
    return only_kernel(replace(second, launches=with_choices), kernel)


def _caller_name(launch: Launch) -> str:
    """Return the unqualified name of the function that makes a launch, or an empty string."""
    caller = launch.details.caller
    return caller.function.rpartition(".")[2] if caller else ""


def _with_known_geometry(launches: Sequence[Launch], known: Sequence[Launch]) -> list[Launch]:
    """Give each launch the geometry that was found for the same call in an earlier capture."""
    known_by_digest = {launch.call_digest: launch for launch in known}
    return [launch.with_geometry_of(known_by_digest.get(launch.call_digest, launch)) for launch in launches]

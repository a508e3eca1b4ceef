"""Divides the cores, the GPUs and the time of `tuner collect` among families of kernels.

A family is a script with the shapes to run it at. Its ragged shapes are extra ones, whose sizes are not round
numbers. Each family goes through four steps on a thread of its own:

1. Capture: run its scripts in a child process, to learn the launches of kernels that they make.
2. Plan: group the launches by kernel, and sample configurations for each group. A group is one `Sweep`.
3. Compile those configurations. Several families do so at once.
4. Wait for a free GPU and time them. Only one family uses a GPU at a time.

Steps 3 and 4 each get an equal share of the time that is left as they begin, so time that one family does not
need passes to the later ones. A family's rows are saved as one file, even if it was cut short.
"""

import itertools
import math
import queue
import re
import time
import uuid
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, replace

from collectors.compile.parallel import usable_cores
from collectors.dataset.families import KernelFamily
from collectors.dataset.rows import DatasetRow, write_rows
from collectors.devices.factory import DeviceFactory
from collectors.devices.gpu import GpuWorker
from collectors.errors import InputError, RunError
from collectors.records.config import Config, ConfigKey, config_key
from collectors.records.launch import Launch
from collectors.records.machine import Machine
from collectors.records.outcomes import Status
from collectors.worker_pool import Capture
from hardware_specs import GpuSpec
from tuner.backends.registry import infer_space
from tuner.commands.collect.request import Collected, CollectRequest
from tuner.commands.collect.sweep import (
    VARIANTS_PER_TURN,
    ConfigRows,
    Sweep,
    sample_configs,
    with_random_moves,
)
from tuner.space.overrides import check_overrides, typed_overrides
from tuner.space.space import Space

CORES_PER_THREAD = 4
"""One more family compiles at a time for every so many cores."""
COMPILE_TIMEOUT_S = 25.0
MIN_TURN_S = 20.0
"""A family takes seconds to start. Under a tight limit, a few get a useful turn and the others wait."""
MIN_GPU_TURN_S = 6.0
STRAGGLER_S = 3.0
"""How long past its turn a family waits for compiles that have begun."""
FINAL_MEASURING_TURNS = 0.8
"""The time, in turns of compiling, that is kept for the last families to measure after they compile."""
GPU_TURN_STRETCH = 1.2
"""A family may hold a GPU for this multiple of an equal share of the time."""
RAGGED_SHARE = 0.25
"""The configurations and time given to ragged shapes, relative to the regular ones."""
SMALL_SAMPLE = 16
SMALL_SAMPLE_VARIANTS = 2
"""A sample of at most `SMALL_SAMPLE` takes only this many configurations with the same block sizes."""
MAX_LABEL_LENGTH = 100
"""The most characters of a file's name that come from the names of the GPU and the family."""


@dataclass(frozen=True)
class _PlannedSweep:
    """A group of launches that share binaries, with the configurations to try for it."""

    sweep: Sweep
    configs: list[Config]
    weight: float
    """Its share of the family's time, relative to the family's other sweeps."""


class SweepScheduler:
    """The state that the threads of one `tuner collect` share. Call `run` once."""

    def __init__(
        self,
        request: CollectRequest,
        device_factory: DeviceFactory,
        machine: Machine,
        gpu: GpuSpec,
        existing: Sequence[DatasetRow],
        deadline: float,
        report: Callable[[str], None],
    ) -> None:
        """Open the GPUs. `existing` holds the dataset's rows, and `deadline` is a `time.monotonic()`."""
        self._request = request
        self._workers = device_factory.workers
        self._gpu = gpu
        self._existing = existing
        self._deadline = deadline
        self._report = report
        self._free_gpus: queue.SimpleQueue[GpuWorker] = queue.SimpleQueue()
        if not request.compile_for:
            for gpu_worker in device_factory.gpu_workers:
                self._free_gpus.put(gpu_worker)
        self._gpu_count = self._free_gpus.qsize()
        self._row_template = DatasetRow(
            family="",
            kernel="",
            shape="",
            method="",
            gpu=gpu.name,
            driver_version=machine.driver_version,
            triton_version=machine.triton_version,
            torch_version=machine.torch_version,
        )
        self._already_tried = self._tried_configs(machine.triton_version)

        self._thread_count = 1
        self._left_to_compile = 1
        self._left_to_measure = 1
        """Both count the families that have not begun that step."""
        self._start_order = itertools.count()
        self._has_ended = False
        self._saved_statuses: list[Status] = []
        self._warnings: list[str] = []
        self._complete = True

    def _tried_configs(self, triton_version: str) -> set[tuple[str, ConfigKey]]:
        """Return the call digest and the configuration of each existing row that need not be repeated."""
        tried = set()
        for row in self._existing:
            if row.gpu != self._gpu.name or row.triton_version != triton_version:
                continue
            was_only_compiled = row.status == Status.OK and not row.method
            if self._request.compile_for or not was_only_compiled:
                tried.add((row.launch, config_key(row.config)))
        return tried

    def run(self, families: Sequence[KernelFamily]) -> Collected:
        """Sweep the families, beginning with those that have no rows for this GPU yet."""
        missing_modules = {str(family.requires) for family in families if not family.available}
        for module in sorted(missing_modules):
            self._warn(f"The families that need {module} are skipped. Install it to sweep them.")
        names_with_rows = {row.family for row in self._existing if row.gpu == self._gpu.name}
        available = [family for family in families if family.available]
        available.sort(key=lambda family: family.name in names_with_rows)

        compiling_threads = max(1, usable_cores() // CORES_PER_THREAD)
        measuring_threads = max(1, self._gpu_count)
        self._thread_count = max(1, min(len(available), compiling_threads + measuring_threads))
        self._left_to_compile = len(available)
        self._left_to_measure = len(available)
        threads = ThreadPoolExecutor(self._thread_count)
        try:
            list(threads.map(self._take_turn, available))
        finally:  # After an interruption, the turn in progress still saves what it has.
            self._has_ended = True
            self._deadline = 0.0
            threads.shutdown(wait=False, cancel_futures=True)
        return Collected(
            dataset=str(self._request.out),
            gpu=self._gpu.name,
            rows=len(self._saved_statuses),
            earlier_rows=len(self._existing),
            statuses=dict(Counter(self._saved_statuses)),
            complete=self._complete,
            warnings=tuple(self._warnings),
        )

    def _take_turn(self, family: KernelFamily) -> None:
        """Sweep a family and save its rows, if there is time. Each thread's first family always starts."""
        is_first_on_its_thread = next(self._start_order) < self._thread_count
        if not is_first_on_its_thread and time.monotonic() + MIN_TURN_S > self._deadline:
            self._complete = False
            return
        began_at = time.monotonic()
        compile_deadline = began_at + self._claim_compile_turn_s()
        rows: list[DatasetRow] = []
        try:
            with closing(self._capture(family)) as capture:
                plans = self._plan(family, capture)
                compiled = self._compile(plans, compile_deadline)
                compiled_at = time.monotonic()
                self._measure(plans, compiled, rows)
        except (InputError, RunError) as error:
            # One family of the corpus must not stop the others, but a user's script is all that there is.
            if self._request.script or self._has_ended:
                raise
            self._complete = False
            self._warn(f"{family.name} stopped early: {error}")
            return
        finally:
            self._save(family, rows)
        self._report_turn(family, rows, compiled_at - began_at, time.monotonic() - compiled_at)

    def _claim_compile_turn_s(self) -> float:
        """Count one more family as compiling, and return how long it may take."""
        compiling_threads = max(1, self._thread_count - self._gpu_count)  # One measures on each GPU.
        turns_left = self._left_to_compile / compiling_threads
        if self._gpu_count:
            turns_left += FINAL_MEASURING_TURNS
        self._left_to_compile -= 1
        return self._share_of_time_s(turns_left, MIN_TURN_S)

    def _claim_gpu_turn_s(self) -> float:
        """Count one more family as measuring, and return how long it may take."""
        turns_left = self._left_to_measure / self._gpu_count
        self._left_to_measure -= 1
        return GPU_TURN_STRETCH * self._share_of_time_s(turns_left, MIN_GPU_TURN_S)

    def _share_of_time_s(self, turns_left: float, shortest_s: float) -> float:
        """Return an equal share of the time left, raised towards `shortest_s` up to half of that time."""
        left_s = self._deadline - time.monotonic()
        equal_share_s = left_s / max(turns_left, 1)
        return max(equal_share_s, min(shortest_s, left_s / 2))

    def _capture(self, family: KernelFamily) -> Capture:
        # A user's script may branch on its kernels' results. The corpus does not, so it needs no GPU here.
        on_gpu = self._gpu_count > 0 and self._request.script is not None
        if self._request.transformed:  # Opening a shape takes seconds, and its moves serve no other.
            middle = len(family.shapes) // 2
            scripts = [family.shapes[(middle + self._request.seed) % len(family.shapes)]]
        else:
            scripts = [*family.shapes, *family.ragged]
        capture = self._workers.capture_all(scripts, self._gpu, on_gpu, self._request.kernel)
        if not capture.launches:
            raise InputError(f"{family.name} launches no Triton kernel, so there is nothing to sweep.")
        check_overrides(self._request.overrides, capture.launches)
        # More than an equal share of the cores, since the other threads are not always compiling.
        capture.compiler.workers = math.ceil(usable_cores() / math.sqrt(self._thread_count))
        capture.compiler.timeout_s = COMPILE_TIMEOUT_S
        return capture

    def _plan(self, family: KernelFamily, capture: Capture) -> list[_PlannedSweep]:
        """Return the sweeps that have configurations left to try, those of ragged shapes first.

        A family of the corpus declares one space of configurations, all known to be right, so its shapes are
        swept together. Each distinct call in a user's script has a space of its own, which is inferred.
        """
        groups: dict[tuple[str, bool], list[Launch]] = {}
        for launch in capture.launches:
            shares_configs = family.space and not self._request.transformed  # A move is for one launch.
            group_name = launch.kernel if shares_configs else launch.call_digest
            is_ragged = launch.script in family.ragged
            groups.setdefault((group_name, is_ragged), []).append(launch)
        template = replace(self._row_template, family=family.name)
        plans = []
        for group_name, is_ragged in sorted(groups, key=lambda group: group[1], reverse=True):
            launches = groups[group_name, is_ragged]
            weight = RAGGED_SHARE if is_ragged else 1.0
            count = math.ceil(weight * min(self._request.configs, family.max_configs or math.inf))
            space = self._space_of(family, launches[0], capture)
            configs = self._sample(space, count, seed=f"{group_name} {is_ragged} {self._request.seed}")
            if self._request.transformed:
                configs = with_random_moves(configs, launches[0], capture.compiler)
            sweep = Sweep(
                launches, capture.compiler, self._gpu, template, space, known_correct=bool(family.space)
            )
            if untried := sweep.untried(configs, self._already_tried):
                plans.append(_PlannedSweep(sweep=sweep, configs=untried, weight=weight))
        return plans

    def _space_of(self, family: KernelFamily, launch: Launch, capture: Capture) -> Space:
        if family.space:
            return Space(family.space)
        overrides = typed_overrides(self._request.overrides, launch)
        return infer_space(launch, capture.compiler, self._gpu, overrides, checked=True)

    def _sample(self, space: Space, count: int, seed: str) -> list[Config]:
        """Sample `count` configurations, and keep the part of them that falls to this machine."""
        variants = VARIANTS_PER_TURN if count > SMALL_SAMPLE else SMALL_SAMPLE_VARIANTS
        configs = list(itertools.islice(sample_configs(space, seed, variants), count))
        shard_index, shard_count = self._request.shard
        return configs[shard_index::shard_count]

    def _compile(self, plans: Sequence[_PlannedSweep], turn_end: float) -> list[list[ConfigRows]]:
        """Return, for each plan, the configurations that were compiled in time."""
        begun = []
        for index, plan in enumerate(plans):
            deadline = _deadline_of_first(plans[index:], turn_end)
            begun.append(plan.sweep.start_compiles(plan.configs, deadline))
            self._note_if_late(deadline)
        last_wait = turn_end + STRAGGLER_S
        compiled = []
        for plan, pending in zip(plans, begun, strict=True):
            compiled.append(list(plan.sweep.gather_compiles(pending, last_wait)))
        self._note_if_late(last_wait)
        return compiled

    def _measure(
        self, plans: Sequence[_PlannedSweep], compiled: Sequence[list[ConfigRows]], rows: list[DatasetRow]
    ) -> None:
        """Time the compiled configurations. Each row joins `rows` at once, so that an error loses none."""
        if not self._gpu_count:
            for config_rows in itertools.chain.from_iterable(compiled):
                rows.extend(config_rows)
            return
        gpu_worker = self._free_gpus.get()
        try:
            turn_end = min(self._deadline, time.monotonic() + self._claim_gpu_turn_s())
            for index, plan in enumerate(plans):
                deadline = _deadline_of_first(plans[index:], turn_end)
                try:
                    for row in plan.sweep.measure(compiled[index], gpu_worker, deadline, self._warn):
                        rows.append(row)
                finally:
                    gpu_worker.release()
                self._note_if_late(deadline)
        finally:
            self._free_gpus.put(gpu_worker)

    def _note_if_late(self, deadline: float) -> None:
        if time.monotonic() >= deadline:
            self._complete = False

    def _save(self, family: KernelFamily, rows: Sequence[DatasetRow]) -> None:
        if not rows:
            return
        label = re.sub(r"[^\w.-]", "_", f"{self._gpu.name}-{family.name}")
        label = label[:MAX_LABEL_LENGTH].lstrip(".")  # A leading dot would hide the file.
        write_rows(self._request.out / f"{label}-{uuid.uuid4().hex[:8]}.parquet", rows)
        self._saved_statuses += [row.status for row in rows]

    def _report_turn(
        self, family: KernelFamily, rows: Sequence[DatasetRow], compile_s: float, gpu_s: float
    ) -> None:
        failures = sum(row.status != Status.OK for row in rows)
        times = f"{compile_s:.0f} s to compile, {gpu_s:.0f} s for the GPU"
        self._report(f"{family.name}: {len(rows)} rows, {failures} of them failures ({times})")
        if disturbed := sum(row.shared for row in rows):
            self._warn(
                f"{family.name}: another process used the GPU during {disturbed} rows, so `train` will not "
                "fit their times. Stop it, and collect into a new folder."
            )

    def _warn(self, warning: str) -> None:
        self._warnings.append(warning)
        self._report(warning)


def _deadline_of_first(plans: Sequence[_PlannedSweep], turn_end: float) -> float:
    """Return when the first plan must stop, if the plans divide the time until `turn_end` by weight."""
    now = time.monotonic()
    return now + (turn_end - now) * plans[0].weight / sum(plan.weight for plan in plans)

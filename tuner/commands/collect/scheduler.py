"""Divides the cores, GPUs and time of a sweep. Families compile in parallel, and take turns to measure."""

import itertools
import math
import queue
import re
import time
import uuid
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import NamedTuple

from collectors.compile.parallel import usable_cores
from collectors.dataset.families import KernelFamily
from collectors.dataset.rows import Row, write_rows
from collectors.devices.factory import DeviceFactory
from collectors.devices.gpu import GpuWorker
from collectors.errors import InputError, RunError
from collectors.process.worker_pool import Capture
from collectors.records.config import Config, config_key
from collectors.records.launch import Launch
from collectors.records.machine import Machine
from collectors.records.outcomes import Status
from hardware_specs import GpuSpec
from tuner.backends.registry import infer_space
from tuner.commands.collect.request import Collected, CollectRequest
from tuner.commands.collect.sweep import VARIANTS, Sweep, sample
from tuner.space.overrides import check_overrides, typed_overrides
from tuner.space.space import Space

CORES_PER_THREAD = 4
COMPILE_TIMEOUT_S = 25.0
MIN_TURN_S = 20.0
"""A family takes seconds to start. Under a tight limit, a few get a useful turn and the rest wait."""
MIN_GPU_TURN_S = 6.0
STRAGGLER_S = 3.0
RAGGED_SHARE = 0.25
"""The configurations and time given to ragged shapes, relative to the regular ones."""


class _KernelSweep(NamedTuple):
    sweep: Sweep
    configs: list[Config]
    weight: float


class SweepScheduler:
    """Sweeps each family on a thread, and adds one file to the dataset for each."""

    def __init__(
        self,
        request: CollectRequest,
        device_factory: DeviceFactory,
        machine: Machine,
        gpu: GpuSpec,
        existing: Sequence[Row],
        deadline: float,
        report: Callable[[str], None],
    ) -> None:
        self._request, self._workers, self._gpu = request, device_factory.workers, gpu
        self._deadline, self._report = deadline, report
        self._free: queue.SimpleQueue[GpuWorker] = queue.SimpleQueue()
        for gpu_worker in () if request.compile_for else device_factory.gpu_workers:
            self._free.put(gpu_worker)
        self._gpu_count = self._free.qsize()
        self._template = Row(
            family="",
            kernel="",
            shape="",
            method="",
            gpu=gpu.name,
            driver_version=machine.driver_version,
            triton_version=machine.triton_version,
            torch_version=machine.torch_version,
        )
        self._existing = existing
        self._done = {
            (row.launch, config_key(row.config))
            for row in self._existing
            if (row.gpu, row.triton_version) == (gpu.name, machine.triton_version)
            and (request.compile_for or row.method or row.status != Status.OK)
        }
        self._statuses: list[Status] = []
        self._warnings: list[str] = []
        self._complete = True
        self._threads = self._to_compile = self._to_measure = 1
        self._turns = itertools.count()

    def run(self, families: Sequence[KernelFamily]) -> Collected:
        for module in sorted({str(family.requires) for family in families if not family.available}):
            self._warn(f"The families that need {module} are skipped. Install it to sweep them.")
        begun = {row.family for row in self._existing if row.gpu == self._gpu.name}
        available = [family for family in families if family.available]
        families = sorted(available, key=lambda family: family.name in begun)
        compiling = max(1, usable_cores() // CORES_PER_THREAD)
        self._threads = max(1, min(len(families), compiling + max(1, self._gpu_count)))
        self._to_compile = self._to_measure = len(families)
        threads = ThreadPoolExecutor(self._threads)
        try:
            list(threads.map(self._sweep_family, families))
        finally:  # After an interruption, the turn in progress still saves what it has.
            self._deadline = 0.0
            threads.shutdown(wait=False, cancel_futures=True)
        return Collected(
            str(self._request.out),
            self._gpu.name,
            len(self._statuses),
            len(self._existing),
            dict(Counter(self._statuses)),
            self._complete,
            tuple(self._warnings),
        )

    def _warn(self, warning: str) -> None:
        self._warnings.append(warning)
        self._report(warning)

    def _slice_s(self, families_left: float, shortest_s: float) -> float:
        left_s = self._deadline - time.monotonic()
        return max(left_s / max(families_left, 1), min(shortest_s, left_s / 2))

    def _sweep_family(self, family: KernelFamily) -> None:
        if next(self._turns) >= self._threads and time.monotonic() + MIN_TURN_S > self._deadline:
            self._complete = False
            return
        began, rows = time.monotonic(), list[Row]()
        # One thread measures on each GPU, and the last families need time there after compiling.
        threads = max(1, self._threads - self._gpu_count)
        compile_s = self._slice_s(self._to_compile / threads + 0.8 * bool(self._gpu_count), MIN_TURN_S)
        self._to_compile -= 1
        try:
            capture = self._capture(family)
            try:
                plans = self._plans(family, capture)
                trials = self._compile(plans, began + compile_s)
                compiled = time.monotonic()
                self._measure(plans, trials, rows)
            finally:
                capture.close()
        except (InputError, RunError) as error:
            if self._request.script or not self._deadline:
                raise
            self._complete = False
            self._warn(f"{family.name} stopped early: {error}")
            return
        finally:
            self._save(family, rows)
        failed = sum(row.status != Status.OK for row in rows)
        times = f"{compiled - began:.0f} s to compile, {time.monotonic() - compiled:.0f} s for the GPU"
        self._report(f"{family.name}: {len(rows)} rows, {failed} failures ({times})")
        if shared := sum(row.shared for row in rows):
            self._warn(
                f"{family.name}: another process used the GPU during {shared} rows, so `train` will not "
                "fit their times. Stop it, and collect into a new folder."
            )

    def _capture(self, family: KernelFamily) -> Capture:
        # A user's script may branch on its kernels' results. The corpus does not, so it needs no GPU here.
        on_gpu = bool(self._gpu_count) and bool(self._request.script)
        scripts = [*family.shapes, *family.ragged]
        capture = self._workers.capture_all(scripts, self._gpu, on_gpu, self._request.kernel)
        if not capture.launches:
            raise InputError(f"{family.name} launches no Triton kernel, so there is nothing to sweep.")
        check_overrides(self._request.overrides, capture.launches)
        capture.compiler.workers = math.ceil(usable_cores() / math.sqrt(self._threads))
        capture.compiler.timeout_s = COMPILE_TIMEOUT_S
        return capture

    def _plans(self, family: KernelFamily, capture: Capture) -> list[_KernelSweep]:
        """For each group of launches that share binaries: the configurations to try, and its weight."""
        groups: dict[tuple[str, bool], list[Launch]] = {}
        for launch in capture.launches:
            name = launch.kernel if family.space else launch.call_digest
            groups.setdefault((name, launch.script in family.ragged), []).append(launch)
        plans = []
        for (name, ragged), launches in sorted(groups.items(), key=lambda group: not group[0][1]):
            overrides = typed_overrides(self._request.overrides, launches[0])
            if family.space:
                space = Space(family.space)
            else:
                space = infer_space(launches[0], capture.compiler, self._gpu, overrides, checked=True)
            weight = RAGGED_SHARE if ragged else 1.0
            count = math.ceil(weight * min(self._request.configs, family.max_configs or math.inf))
            order = sample(space, f"{name} {ragged} {self._request.seed}", VARIANTS if count > 16 else 2)
            configs = list(itertools.islice(order, count))
            configs = configs[self._request.shard[0] :: self._request.shard[1]]
            template = replace(self._template, family=family.name)
            sweep = Sweep(launches, capture.compiler, self._gpu, template, known_correct=bool(family.space))
            plans.append(_KernelSweep(sweep, sweep.untried(configs, self._done), weight))
        return [plan for plan in plans if plan.configs]

    def _compile(self, plans: Sequence[_KernelSweep], end: float) -> list[list[list[Row]]]:
        begun = []
        for index, (sweep, configs, _) in enumerate(plans):
            deadline = _first_deadline(end, plans[index:])
            begun.append((sweep, sweep.start(configs, deadline)))
            self._complete &= time.monotonic() < deadline
        trials = [list(sweep.gather(configs, end + STRAGGLER_S)) for sweep, configs in begun]
        self._complete &= time.monotonic() < end + STRAGGLER_S
        return trials

    def _measure(
        self, plans: Sequence[_KernelSweep], trials: Sequence[list[list[Row]]], rows: list[Row]
    ) -> None:
        if not self._gpu_count:
            rows += [row for sweep in trials for trial in sweep for row in trial]
            return
        gpu_worker = self._free.get()
        try:
            turn_s = 1.2 * self._slice_s(self._to_measure / self._gpu_count, MIN_GPU_TURN_S)
            end = min(self._deadline, time.monotonic() + turn_s)
            self._to_measure -= 1
            for index, (sweep, _, _) in enumerate(plans):
                deadline = _first_deadline(end, plans[index:])
                try:
                    for row in sweep.measure(trials[index], gpu_worker, deadline, self._warn):
                        rows.append(row)
                finally:
                    gpu_worker.release()
                self._complete &= time.monotonic() < deadline
        finally:
            self._free.put(gpu_worker)

    def _save(self, family: KernelFamily, rows: Sequence[Row]) -> None:
        if rows:
            name = re.sub(r"[^\w.-]", "_", f"{self._gpu.name}-{family.name}")[:100].lstrip(".")
            write_rows(self._request.out / f"{name}-{uuid.uuid4().hex[:8]}.parquet", rows)
            self._statuses += [row.status for row in rows]


def _first_deadline(end: float, plans: Sequence[_KernelSweep]) -> float:
    """When the first of the sweeps must stop, if they divide the time until `end` by their weights."""
    now = time.monotonic()
    return now + (end - now) * plans[0].weight / sum(plan.weight for plan in plans)

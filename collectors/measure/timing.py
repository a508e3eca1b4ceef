"""The timing methods. All use device events, and keep the host ahead so that the GPU never waits for it.

- `cold` flushes the L2 cache before each launch.
- `warm` makes launches one after another.
- `graph` replays several launches as one CUDA graph, which leaves out the gaps between them.
- `power` replays that graph without a pause, and also reads the GPU's power.
"""

import statistics
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import torch

from collectors.records.outcomes import Measurement, disturbed
from collectors.runtime.arguments import Tensor
from collectors.runtime.torch_api import spin_gpu
from collectors.telemetry import Telemetry, open_telemetry

FLUSH_BYTES = 256 * 2**20
HEAD_START_FLUSHES = 4
HEAD_START_CLOCKS = 150_000
"""The GPU is kept busy with these while the host queues launches: in all, or for each warm launch."""
GRAPH_US = 500.0
MAX_GRAPH_LAUNCHES = 40
"""A graph holds as many launches as take that long, up to this many."""
GRAPH_REPLAYS = 3
POWER_BATCH_US = 8000.0
KEPT_POWER_BATCHES = 16

Action = Callable[[], object]


@dataclass(frozen=True)
class TimingEffort:
    """How many launches to time, which is as many as fit in an allowance, and how long to read power."""

    allowance_us: float
    min_launches: int
    max_launches: int
    power_settle_s: float
    power_window_s: float

    def launches(self, time_us: float) -> int:
        fitting = int(self.allowance_us / max(time_us, 1.0))
        return min(max(fitting, self.min_launches), self.max_launches)


THOROUGH = TimingEffort(6000.0, min_launches=3, max_launches=21, power_settle_s=0.3, power_window_s=0.45)
BRIEF = TimingEffort(1500.0, min_launches=2, max_launches=7, power_settle_s=0.1, power_window_s=0.18)


@cache
def telemetry() -> Telemetry:
    """Return the reader of the current GPU's clocks and power."""
    device = torch.cuda.get_device_properties(torch.cuda.current_device())
    bus = f"{device.pci_domain_id:04x}:{device.pci_bus_id:02x}:{device.pci_device_id:02x}.0"
    return open_telemetry("amd" if torch.version.hip else "nvidia", bus, str(device.uuid))


@cache
def _flush_buffer() -> Tensor:
    cache_bytes = torch.cuda.get_device_properties(torch.cuda.current_device()).L2_cache_size
    flush_bytes = max(FLUSH_BYTES, 2 * cache_bytes)
    if torch.version.hip:  # AMD's parts have a large cache behind their L2.
        flush_bytes *= 2
    return torch.empty(flush_bytes // 4, dtype=torch.int32, device="cuda")


@cache
def _capture_stream() -> torch.cuda.Stream:
    return torch.cuda.Stream()


def flush_l2() -> None:
    _flush_buffer().zero_()


def measure(
    launch: Action, restore: Action, method: str, effort: TimingEffort, rough_us: float
) -> Measurement:
    """Time a launch that takes about `rough_us`. A timing that the host disturbed is taken once more.

    `restore` undoes updates in place between launches. A graph replays without it.
    """
    first = _measure_once(launch, restore, method, effort, rough_us)
    if method == "power" or not disturbed(first.time_us or 0.0, first.spread_us or 0.0):
        return first
    second = _measure_once(launch, restore, method, effort, rough_us)
    return min(first, second, key=lambda measurement: measurement.time_us or 0.0)


def _measure_once(
    launch: Action, restore: Action, method: str, effort: TimingEffort, rough_us: float
) -> Measurement:
    power_w = None
    if method == "power":
        times_us, power_w = _sustained(launch, effort, rough_us)
    elif method == "graph":
        times_us = _graph_times_us(launch, rough_us)
    elif method == "warm":
        times_us = _warm_times_us(launch, restore, effort.launches(rough_us))
    else:
        times_us = cold_times_us(launch, restore, effort.launches(rough_us))
    conditions = telemetry().conditions()
    lower_quartile, median, upper_quartile = statistics.quantiles(times_us, n=4, method="inclusive")
    return Measurement(
        time_us=median,
        spread_us=upper_quartile - lower_quartile,
        method="graph" if method == "power" else method,
        power_w=power_w,
        conditions=conditions,
    )


def cold_times_us(launch: Action, restore: Action, count: int) -> list[float]:
    """Time launches, each after `restore` and a flush of the L2 cache."""

    def prepare() -> None:
        restore()
        flush_l2()

    for _ in range(HEAD_START_FLUSHES):
        flush_l2()
    return _timed(launch, count, prepare)


def _warm_times_us(launch: Action, restore: Action, count: int) -> list[float]:
    spin_gpu(HEAD_START_CLOCKS * count)
    _, *times_us = _timed(launch, 1 + count, restore)
    return times_us


def _graph_times_us(launch: Action, rough_us: float) -> list[float]:
    graph, launches = _graph(launch, rough_us)
    _, *replays_us = _timed(graph.replay, 1 + GRAPH_REPLAYS, _do_nothing)
    return [replay_us / launches for replay_us in replays_us]


def _do_nothing() -> None:
    pass


def recorded_event() -> torch.cuda.Event:
    event = torch.cuda.Event(enable_timing=True)
    event.record()
    return event


def _timed(launch: Action, count: int, prepare: Action) -> list[float]:
    """Queue all the launches between events, and only then wait. Return their times in microseconds."""
    events = []
    for _ in range(count):
        prepare()
        start = recorded_event()
        launch()
        events.append((start, recorded_event()))
    torch.cuda.synchronize()
    return [1000 * start.elapsed_time(end) for start, end in events]


def _graph(launch: Action, rough_us: float) -> tuple[torch.cuda.CUDAGraph, int]:
    """Return a graph of several launches, and their number."""
    fitting = int(GRAPH_US / max(rough_us, 1.0))
    launches = min(max(fitting, 1), MAX_GRAPH_LAUNCHES)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.stream(_capture_stream()):  # `torch.cuda.graph` would also collect garbage, slowly.
        graph.capture_begin()
        for _ in range(launches):
            launch()
        graph.capture_end()
    return graph, launches


def _sustained(launch: Action, effort: TimingEffort, rough_us: float) -> tuple[list[float], float | None]:
    """Return the time of a launch in each of the last batches of a long loop, and the mean power."""
    graph, launches = _graph(launch, rough_us)
    _, replay_us = _timed(graph.replay, 2, _do_nothing)
    replays = max(1, round(POWER_BATCH_US / replay_us))
    batches: deque[tuple[torch.cuda.Event, torch.cuda.Event]] = deque(maxlen=KEPT_POWER_BATCHES)

    def keep_busy() -> None:
        """Queue one batch, and wait until only two are left to run."""
        start = recorded_event()
        for _ in range(replays):
            graph.replay()
        batches.append((start, recorded_event()))
        if len(batches) > 2:
            _, end = batches[-3]
            end.synchronize()

    keep_busy()
    keep_busy()
    power_w = telemetry().mean_power_w(keep_busy, effort.power_settle_s, effort.power_window_s)
    keep_busy()
    torch.cuda.synchronize()
    return [1000 * start.elapsed_time(end) / (replays * launches) for start, end in batches], power_w

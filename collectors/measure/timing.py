"""The timing methods. All use device events, and keep the host ahead so that the GPU never waits for it."""

import statistics
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch

from collectors.records.outcomes import Measurement, disturbed
from collectors.runtime.torch_api import spin_gpu
from collectors.telemetry import Telemetry, open_telemetry

FLUSH_BYTES = 256 * 2**20
HEAD_START_CLOCKS = 150_000
"""For each launch that the host has to queue."""
GRAPH_US, MAX_GRAPH_LAUNCHES, GRAPH_REPLAYS = 500.0, 40, 3
POWER_BATCH_US = 8000.0

Action = Callable[[], object]


@dataclass(frozen=True)
class TimingEffort:
    """How many launches to time: as many as fit in an allowance, within limits."""

    allowance_us: float
    min_launches: int
    max_launches: int
    power_settle_s: float
    power_window_s: float

    def launches(self, time_us: float) -> int:
        return min(max(int(self.allowance_us / max(time_us, 1.0)), self.min_launches), self.max_launches)


THOROUGH = TimingEffort(6000.0, 3, 21, 0.3, 0.45)
BRIEF = TimingEffort(1500.0, 2, 7, 0.1, 0.18)


@cache
def telemetry() -> Telemetry:
    device = torch.cuda.get_device_properties(torch.cuda.current_device())
    bus = f"{device.pci_domain_id:04x}:{device.pci_bus_id:02x}:{device.pci_device_id:02x}.0"
    return open_telemetry("amd" if torch.version.hip else "nvidia", bus, str(device.uuid))


@cache
def _flush_buffer() -> Any:
    cache_bytes = torch.cuda.get_device_properties(torch.cuda.current_device()).L2_cache_size
    flush_bytes = max(FLUSH_BYTES, 2 * cache_bytes) * (2 if torch.version.hip else 1)
    return torch.empty(flush_bytes // 4, dtype=torch.int32, device="cuda")


@cache
def _capture_stream() -> Any:
    return torch.cuda.Stream()


def flush_l2() -> None:
    _flush_buffer().zero_()


def measure(
    launch: Action, restore: Action, method: str, effort: TimingEffort, rough_us: float
) -> Measurement:
    """`restore` undoes updates in place. A graph replays without it. `power` is a sustained graph."""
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
        times, power_w = _sustained(launch, effort, rough_us)
    elif method == "graph":
        graph, launches = _graph(launch, rough_us)
        times = [time_us / launches for time_us in _timed(graph.replay, GRAPH_REPLAYS + 1, _nothing)[1:]]
    elif method == "warm":
        spin_gpu(HEAD_START_CLOCKS * effort.launches(rough_us))
        times = _timed(launch, effort.launches(rough_us) + 1, restore)[1:]
    else:
        times = cold_times_us(launch, restore, effort.launches(rough_us))
    conditions = telemetry().conditions()
    low, median, high = statistics.quantiles(times, n=4, method="inclusive")
    stored = "graph" if method == "power" else method
    return Measurement(
        time_us=median, spread_us=high - low, method=stored, power_w=power_w, conditions=conditions
    )


def cold_times_us(launch: Action, restore: Action, count: int) -> list[float]:
    def prepare() -> None:
        restore()
        flush_l2()

    for _ in range(4):
        flush_l2()
    return _timed(launch, count, prepare)


def _nothing() -> None:
    pass


def _event() -> Any:
    event = torch.cuda.Event(enable_timing=True)
    event.record()
    return event


def _timed(launch: Action, count: int, prepare: Action) -> list[float]:
    events = []
    for _ in range(count):
        prepare()
        start = _event()
        launch()
        events.append((start, _event()))
    torch.cuda.synchronize()
    return [1000 * start.elapsed_time(end) for start, end in events]


def _graph(launch: Action, rough_us: float) -> tuple[Any, int]:
    launches = min(max(int(GRAPH_US / max(rough_us, 1.0)), 1), MAX_GRAPH_LAUNCHES)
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
    replays = max(1, round(POWER_BATCH_US / _timed(graph.replay, 2, _nothing)[1]))
    batches: deque[tuple[Any, Any]] = deque(maxlen=16)

    def keep_busy() -> None:
        start = _event()
        for _ in range(replays):
            graph.replay()
        batches.append((start, _event()))
        if len(batches) > 2:
            batches[-3][1].synchronize()

    keep_busy()
    keep_busy()
    power_w = telemetry().mean_power_w(keep_busy, effort.power_settle_s, effort.power_window_s)
    keep_busy()
    torch.cuda.synchronize()
    return [1000 * start.elapsed_time(end) / (replays * launches) for start, end in batches], power_w

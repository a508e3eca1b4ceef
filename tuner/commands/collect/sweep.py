"""Compiles and times a sample of one kernel's configurations, on several shapes at once, into dataset rows.

A configuration is a tiling, which is the kernel's block sizes and other constants, together with compiler
options such as `num_warps`. The configurations that share a tiling are its variants. A launch is the kernel
at one shape, and is named by its call digest. A workload is the performance model's account of what a launch
does, and its footprint is the memory that it touches.

The scheduler of `tuner collect` calls `start_compiles`, `gather_compiles` and `measure`, in that order. Each
step fills in more columns of the rows.
"""

import math
import random
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from collectors.compile.parallel import ParallelCompiler
from collectors.dataset.rows import DatasetRow
from collectors.devices.gpu import GpuWorker, LocalGpu
from collectors.errors import Uncheckable
from collectors.records.config import Config, ConfigKey, config_key
from collectors.records.launch import Launch
from collectors.records.outcomes import Analysis, Measurement, Status
from collectors.records.transformations import joined
from hardware_specs import GpuSpec
from perfmodel.estimate import estimate
from tuner.backends.registry import backend_of
from tuner.space.space import Space, tiling_of

MAX_TILINGS = 5000
VARIANTS_PER_TURN = 4
"""How many variants of a tiling are sampled before the next tiling's turn."""
PREFERRED_POSITION = 0.55
"""The place in each parameter's list of values, from 0 to 1, that the sample leans towards."""
MAX_SPILL_BYTES = 3000
"""A configuration forecast to spill more is skipped, since it takes tens of seconds to compile."""
OVER_LIMITS_SHARE = 0.25
"""The share of the configurations forecast not to fit the GPU that is compiled anyway."""
MAX_TIME_US = 8000.0
"""A configuration is not run on a shape where it is expected to take longer."""
MAX_FIRST_TIME_US = 4 * MAX_TIME_US
"""The same limit for the fastest shape, which is tried first."""
EXTRA_METHOD_SHARES = {"graph": 0.45, "warm": 0.25}
"""Every row is timed `cold`, with the L2 cache flushed. This share is also timed by each other method."""
POWER_EVERY = 20
"""One configuration in this many has its power measured, which takes a hundred times as long."""
SCRIPT_CONFIG: Config = {}
"""An empty configuration stands for the script's own."""

ConfigRows = list[DatasetRow]
"""The rows of one configuration: one for each launch on which it may run."""


def sample_configs(space: Space, seed: str, variants_per_turn: int) -> Iterator[Config]:
    """Yield every configuration once, in an order of which any first part is a useful sample.

    Tilings are sorted by their distance from the middle of the space, plus noise, so that the corners come
    late. They then take turns to give a few of their variants, chosen at random.
    """
    rng = random.Random(seed)
    values_by_name = space.tiling_values

    def noisy_distance(tiling: Config) -> float:
        positions = []
        for name, value in tiling.items():
            values = values_by_name[name]
            positions.append(values.index(value) / max(1, len(values) - 1))
        return math.dist(positions, [PREFERRED_POSITION] * len(positions)) + rng.random()

    tilings = sorted(space.tilings(MAX_TILINGS, seed), key=noisy_distance)
    variants_of_tilings = [space.expand(tiling) for tiling in tilings]
    for variants in variants_of_tilings:
        rng.shuffle(variants)
    most_variants = max(map(len, variants_of_tilings), default=0)
    for start in range(0, most_variants, variants_per_turn):
        for variants in variants_of_tilings:
            yield from variants[start : start + variants_per_turn]


def with_random_moves(configs: Sequence[Config], launch: Launch, compiler: ParallelCompiler) -> list[Config]:
    """Join each configuration with one of its moves. One that has none is left out."""
    offers = zip(configs, compiler.moves(launch, configs), strict=True)
    return [joined(config, _generator_for(config).choice(moves)) for config, moves in offers if moves]


@dataclass(frozen=True)
class Sweep:
    """The launches of one kernel that are tried in the same configurations."""

    launches: Sequence[Launch]
    compiler: ParallelCompiler
    gpu: GpuSpec
    template: DatasetRow
    """A row with the columns that all of this sweep's rows share."""
    space: Space
    known_correct: bool
    """Whether every configuration is known to compute the same result. If not, footprints are compared."""

    def untried(self, configs: Sequence[Config], tried: Collection[tuple[str, ConfigKey]]) -> list[Config]:
        """Drop each configuration that `tried` pairs with the call digest of any of these launches."""
        call_digests = {launch.call_digest for launch in self.launches}
        tried_keys = {key for call_digest, key in tried if call_digest in call_digests}
        return [config for config in configs if config_key(config) not in tried_keys]

    def start_compiles(self, configs: Sequence[Config], deadline: float) -> list[ConfigRows]:
        """Keep the cores compiling until the deadline. Return the rows of each configuration that was begun.

        The first few are always begun, so that repeating a command with a short limit makes progress.
        """
        self.compiler.start_across(self.launches, SCRIPT_CONFIG)
        script_analyses = [Analysis()] * len(self.launches) if self.known_correct else self._script_analyses()
        begun: list[ConfigRows] = []
        batch_size = VARIANTS_PER_TURN * math.ceil(self.compiler.workers / 2)
        for start in range(0, len(configs), batch_size):
            for rows in self._analyse(configs[start : start + batch_size], script_analyses):
                if len(begun) >= VARIANTS_PER_TURN and time.monotonic() > deadline:
                    return begun
                if rows and self._is_worth_compiling(rows[-1]):
                    self.compiler.start_across(self.launches, rows[0].config)
                    begun.append(rows)
        return begun

    def gather_compiles(self, begun: Sequence[ConfigRows], deadline: float) -> Iterator[ConfigRows]:
        """Add the compiler's results to the rows.

        A compile that outlasts the deadline is left for another run, but the first is always waited for.
        """
        self.compiler.gather_across(self.launches, SCRIPT_CONFIG, math.inf)
        call_digests = [launch.call_digest for launch in self.launches]
        for index, rows in enumerate(begun):
            wait_until = math.inf if index == 0 else deadline
            builds = self.compiler.gather_across(self.launches, rows[0].config, wait_until)
            if not builds:
                continue
            builds_by_call = dict(zip(call_digests, builds, strict=True))
            built_rows = []
            for row in rows:
                build = builds_by_call[row.launch]
                built_rows.append(replace(row, status=build.status, detail=build.detail, facts=build.facts))
            yield built_rows

    def measure(
        self,
        compiled: Sequence[ConfigRows],
        gpu_worker: GpuWorker,
        deadline: float,
        warn: Callable[[str], None],
    ) -> Iterator[DatasetRow]:
        """Time configurations until the deadline, at least one. Yield a row for each timing or failure."""
        devices = self._open_devices(gpu_worker, warn)
        baselines_us = {call_digest: device.baseline_us() for call_digest, device in devices.items()}
        for index, rows in enumerate(compiled):
            if index > 0 and time.monotonic() > deadline:
                return
            yield from _measure_config(rows, index, devices, baselines_us)

    def _script_analyses(self) -> list[Analysis]:
        """Analyse each launch in the script's own configuration."""
        [analyses] = self.compiler.analyse_across(self.launches, [SCRIPT_CONFIG])
        return analyses

    def _analyse(self, configs: Sequence[Config], script_analyses: Sequence[Analysis]) -> list[ConfigRows]:
        """Make each configuration's rows. A tiling is analysed once, for all of its variants."""
        tiling_keys = [config_key(tiling_of(config)) for config in configs]
        distinct_keys = list(dict.fromkeys(tiling_keys))
        analyses = self.compiler.analyse_across(self.launches, [dict(key) for key in distinct_keys])
        analyses_by_tiling = dict(zip(distinct_keys, analyses, strict=True))
        return [
            self._rows(config, analyses_by_tiling[key], script_analyses)
            for config, key in zip(configs, tiling_keys, strict=True)
        ]

    def _rows(
        self, config: Config, analyses: Sequence[Analysis], script_analyses: Sequence[Analysis]
    ) -> ConfigRows:
        """Make a row for each launch, but for those where the configuration is seen to touch other memory."""
        rows = []
        for launch, expected, analysis in zip(self.launches, script_analyses, analyses, strict=True):
            backend = backend_of(launch)
            if backend.footprint_mismatch(launch, self.space, expected, analysis):
                continue
            row = replace(
                self.template,
                kernel=launch.kernel,
                shape=" ".join(launch.script.arguments),
                signature=launch.signature,
                launch=launch.call_digest,
                config=config,
                options=backend.compiler_options(launch, config, analysis),
                workload=analysis.workload,
            )
            rows.append(row)
        return rows

    def _is_worth_compiling(self, row: DatasetRow) -> bool:
        if not row.workload or not row.options:
            return True
        [forecast] = estimate([(row.workload, row.options, None)], self.gpu)
        if forecast.exceeded and _generator_for(row.config).random() > OVER_LIMITS_SHARE:
            return False
        return forecast.facts.spill_bytes <= MAX_SPILL_BYTES

    def _open_devices(self, gpu_worker: GpuWorker, warn: Callable[[str], None]) -> dict[str, LocalGpu]:
        """Open each launch on the GPU, by its call digest. Skip any whose results cannot be checked."""
        devices = {}
        for launch, analysis in zip(self.launches, self._script_analyses(), strict=True):
            try:
                device = LocalGpu(gpu_worker, launch, analysis.workload)
                device.baseline_us()
            except Uncheckable as error:
                warn(f"{launch.kernel}({launch.signature}) is left out, because {error}.")
            else:
                devices[launch.call_digest] = device
        return devices


def _generator_for(config: Config) -> random.Random:
    """Return random numbers that depend only on the configuration, so that every run decides alike."""
    return random.Random(repr(config_key(config)))


def _measure_config(
    rows: ConfigRows, config_index: int, devices: Mapping[str, LocalGpu], baselines_us: Mapping[str, float]
) -> Iterator[DatasetRow]:
    """Time one configuration on its shapes, from the fastest up, until it fails or would be too slow.

    A shape's baseline is its time in the script's own configuration. The time on the next shape is expected
    to be the same multiple of the baseline as on the last.
    """
    rng = _generator_for(rows[0].config)
    runnable = [row for row in rows if row.launch in devices]
    runnable.sort(key=lambda row: baselines_us[row.launch])
    slowdown = 1.0
    for position, row in enumerate(runnable):
        if row.status != Status.OK:
            yield row
            continue
        baseline_us = baselines_us[row.launch]
        limit_us = MAX_FIRST_TIME_US if position == 0 else MAX_TIME_US
        if slowdown * baseline_us > limit_us:
            return
        extra_methods = [method for method, share in EXTRA_METHOD_SHARES.items() if rng.random() < share]
        if position == _power_position(config_index, len(runnable)):
            extra_methods = ["power"]
        measurements = devices[row.launch].survey(row.config, ["cold", *extra_methods], brief=True)
        for measurement in measurements:
            yield _with_measurement(row, measurement)
        cold_us = measurements[0].time_us
        if cold_us is None:
            return  # The failure may have killed the worker, and would do so on the next shape too.
        slowdown = cold_us / baseline_us


def _power_position(config_index: int, shape_count: int) -> int | None:
    """Return the shape on which a configuration's power is measured, if any. They rotate, slowest first."""
    power_readings_before, remainder = divmod(config_index, POWER_EVERY)
    if remainder:
        return None
    return shape_count - 1 - power_readings_before % shape_count


def _with_measurement(row: DatasetRow, measurement: Measurement) -> DatasetRow:
    """Fill in a row's outcome, and the GPU's conditions during it, such as its clock and its temperature."""
    conditions = vars(measurement.conditions) if measurement.conditions else {}
    return replace(
        row,
        status=measurement.status,
        detail=measurement.detail,
        method=measurement.method,
        time_us=measurement.time_us,
        spread_us=measurement.spread_us,
        power_w=measurement.power_w,
        energy_uj=measurement.energy_uj,
        **conditions,
    )

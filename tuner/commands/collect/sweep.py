"""Compiles and measures a sample of one kernel's space, on several shapes at once."""

import math
import random
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from collectors.compile.parallel import ParallelCompiler
from collectors.dataset.rows import Row
from collectors.devices.gpu import GpuWorker, LocalGpu
from collectors.errors import Uncheckable
from collectors.records.config import Config, ConfigKey, config_key, options_of
from collectors.records.launch import Launch
from collectors.records.outcomes import Analysis, Measurement, Status
from hardware_specs import GpuSpec
from perfmodel.analysis.footprint import difference
from perfmodel.estimate import estimate
from perfmodel.workload import Workload
from tuner.space.space import Space, tiling_of

MAX_TILINGS = 5000
VARIANTS = 4
"""How many combinations of compiler options are tried for a tiling before the next tiling's turn."""
MAX_SPILL_BYTES = 3000
"""A configuration forecast to spill more is skipped, since it takes tens of seconds to compile."""
OVER_LIMITS_SHARE = 0.25
"""The share of the configurations forecast not to fit the GPU that is compiled anyway."""
SLOWEST_US = 8000.0
OTHER_METHODS = {"graph": 0.45, "warm": 0.25}
"""The share of rows that is also timed by each of these methods."""
POWER_EVERY = 20
"""One configuration in this many has its power measured, which takes a hundred times as long."""


def sample(space: Space, seed: str, per_turn: int = VARIANTS) -> Iterator[Config]:
    """Every configuration once, a few for each tiling in turn, leaning away from the space's corners."""
    rng, values = random.Random(seed), space.tiling_values

    def off_centre(tiling: Config) -> float:
        positions = [
            values[name].index(value) / max(1, len(values[name]) - 1) for name, value in tiling.items()
        ]
        return math.dist(positions, [0.55] * len(positions)) + rng.random()

    variants = [space.expand(tiling) for tiling in sorted(space.tilings(MAX_TILINGS, seed), key=off_centre)]
    for configs in variants:
        rng.shuffle(configs)
    for start in range(0, max(map(len, variants), default=0), per_turn):
        for configs in variants:
            yield from configs[start : start + per_turn]


@dataclass(frozen=True)
class Sweep:
    """Launches of one kernel. `template` has the columns that all their rows share."""

    launches: Sequence[Launch]
    compiler: ParallelCompiler
    gpu: GpuSpec
    template: Row
    known_correct: bool
    """Whether every configuration is known to compute the same result."""

    def start(self, configs: Sequence[Config], deadline: float) -> list[list[Row]]:
        """Keep the cores compiling until the deadline. For each configuration begun, return its rows.

        The first batch is always begun, so that repeating a command with a short limit makes progress.
        """
        self.compiler.start_across(self.launches, {})
        bases = [None] * len(self.launches) if self.known_correct else self._bases()
        trials: list[list[Row]] = []
        batch = VARIANTS * math.ceil(self.compiler.workers / 2)
        for start in range(0, len(configs), batch):
            for rows in self._analyse(configs[start : start + batch], bases):
                if len(trials) >= VARIANTS and time.monotonic() > deadline:
                    return trials
                if rows and self._worth_compiling(rows[-1]):
                    self.compiler.start_across(self.launches, rows[0].config)
                    trials.append(rows)
        return trials

    def gather(self, trials: Sequence[Sequence[Row]], deadline: float) -> Iterator[list[Row]]:
        """Add the compiler's results. A compile that outlasts the deadline is left for another run."""
        self.compiler.gather_across(self.launches, {}, math.inf)
        for number, rows in enumerate(trials):
            wait_until = deadline if number else math.inf
            if builds := self.compiler.gather_across(self.launches, rows[0].config, wait_until):
                by_launch = dict(zip((launch.call_digest for launch in self.launches), builds, strict=True))
                pairs = ((row, by_launch[row.launch]) for row in rows)
                yield [
                    replace(row, status=one.status, detail=one.detail, facts=one.facts) for row, one in pairs
                ]

    def measure(
        self,
        trials: Sequence[Sequence[Row]],
        gpu_worker: GpuWorker,
        deadline: float,
        warn: Callable[[str], None],
    ) -> Iterator[Row]:
        """Time what compiled. Each configuration runs on the shapes from fastest up, until it is too slow."""
        devices = dict(self._open(gpu_worker, warn))
        baselines_us = {key: device.baseline_us() for key, device in devices.items()}
        for number, rows in enumerate(trials):
            if number and time.monotonic() > deadline:
                return
            rng, slowdown = random.Random(repr(config_key(rows[0].config))), 1.0
            usable = [row for row in rows if row.launch in devices]
            usable.sort(key=lambda row: baselines_us[row.launch])
            for row in usable:
                if row.status != Status.OK:
                    yield row
                    continue
                if slowdown * baselines_us[row.launch] > SLOWEST_US * (1 + 3 * (row is usable[0])):
                    break
                methods = ["cold", *(name for name, share in OTHER_METHODS.items() if rng.random() < share)]
                if number % POWER_EVERY == 0 and row is usable[-1 - number // POWER_EVERY % len(usable)]:
                    methods = ["cold", "power"]
                measurements = devices[row.launch].survey(row.config, methods, brief=True)
                yield from (_with_measurement(row, measurement) for measurement in measurements)
                if measurements[0].time_us is None:
                    break  # The failure may have killed the worker, and would do so on the next shape too.
                slowdown = measurements[0].time_us / baselines_us[row.launch]

    def untried(self, configs: Sequence[Config], done: Collection[tuple[str, ConfigKey]]) -> list[Config]:
        call_digests = {launch.call_digest for launch in self.launches}
        tried = {key for call_digest, key in done if call_digest in call_digests}
        return [config for config in configs if config_key(config) not in tried]

    def _bases(self) -> list[Workload | None]:
        return [analysis.workload for analysis in self.compiler.analyse_across(self.launches, [{}])[0]]

    def _analyse(self, configs: Sequence[Config], bases: Sequence[Workload | None]) -> list[list[Row]]:
        tilings = list(dict.fromkeys(config_key(tiling_of(config)) for config in configs))
        analyses = self.compiler.analyse_across(self.launches, [dict(tiling) for tiling in tilings])
        by_tiling = dict(zip(tilings, analyses, strict=True))
        return [
            list(self._rows(config, by_tiling[config_key(tiling_of(config))], bases)) for config in configs
        ]

    def _rows(
        self, config: Config, analyses: Sequence[Analysis], bases: Sequence[Workload | None]
    ) -> Iterator[Row]:
        """A row for each shape on which the configuration touches the same memory as the script's own."""
        for launch, base, analysis in zip(self.launches, bases, analyses, strict=True):
            if not (base and analysis.workload and difference(base.footprint, analysis.workload.footprint)):
                yield replace(
                    self.template,
                    kernel=launch.kernel,
                    shape=" ".join(launch.script.arguments),
                    signature=launch.signature,
                    launch=launch.call_digest,
                    config=config,
                    options=options_of({**launch.options, **analysis.options, **config}),
                    workload=analysis.workload,
                )

    def _worth_compiling(self, row: Row) -> bool:
        if not row.workload or not row.options:
            return True
        [forecast] = estimate([(row.workload, row.options, None)], self.gpu)
        skipped = (
            forecast.exceeded and random.Random(repr(config_key(row.config))).random() > OVER_LIMITS_SHARE
        )
        return not skipped and forecast.facts.spill_bytes <= MAX_SPILL_BYTES

    def _open(self, gpu_worker: GpuWorker, warn: Callable[[str], None]) -> Iterator[tuple[str, LocalGpu]]:
        for launch, base in zip(self.launches, self._bases(), strict=True):
            try:
                device = LocalGpu(gpu_worker, launch, base)
                device.baseline_us()
            except Uncheckable as error:
                warn(f"{launch.kernel}({launch.signature}) is left out, because {error}.")
            else:
                yield launch.call_digest, device


def _with_measurement(row: Row, measurement: Measurement) -> Row:
    return replace(
        row,
        **{name: value for name, value in vars(measurement).items() if name != "conditions"},
        **(vars(measurement.conditions) if measurement.conditions else {}),
        energy_uj=measurement.energy_uj,
    )

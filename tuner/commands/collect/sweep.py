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
from collectors.launch import Config, ConfigKey, Launch, Measurement, Status, config_key, options_of
from hardware_specs import GpuSpec
from perfmodel.analysis.footprint import difference
from perfmodel.estimate import estimate
from perfmodel.workload import Workload
from tuner.space.space import Space, tiling_of

MAX_TILINGS = 5000
VARIANTS = 4
"""Settings of the compiler's options that share one analysis of a tiling."""
MAX_SPILL_BYTES = 3000
"""Beyond this forecast, a compile takes tens of seconds and teaches nothing."""
MISFIT_SHARE = 0.25
SLOWEST_US = 8000.0
OTHER_METHODS = {"graph": 0.45, "warm": 0.25}
"""The share of rows that each of these times too."""
POWER_EVERY = 20
"""Configurations for each row with power, which takes a hundred times as long as one without."""


def sample(space: Space, seed: str) -> Iterator[Config]:
    """Every configuration once, a few for each tiling in turn, leaning away from the space's corners."""
    chance, values = random.Random(seed), space.tiling_values

    def off_centre(tiling: Config) -> float:
        places = [values[name].index(value) / max(1, len(values[name]) - 1) for name, value in tiling.items()]
        return math.dist(places, [0.55] * len(places)) + chance.random()

    variants = [space.expand(tiling) for tiling in sorted(space.tilings(MAX_TILINGS, seed), key=off_centre)]
    for configs in variants:
        chance.shuffle(configs)
    for start in range(0, max(map(len, variants), default=0), VARIANTS):
        for configs in variants:
            yield from configs[start : start + VARIANTS]


@dataclass(frozen=True)
class Sweep:
    """Launches of one kernel. `blank` has the columns that all their rows share."""

    launches: Sequence[Launch]
    compiler: ParallelCompiler
    gpu: GpuSpec
    blank: Row
    vouched: bool
    """Whether every configuration is known to compute the same result."""

    def start(self, configs: Sequence[Config], deadline: float) -> list[list[Row]]:
        """Keep the cores compiling until the deadline. Return a row for each launch of each one begun.

        The first batch is always begun, so that repeating a command with a short limit makes progress.
        """
        self.compiler.start_across(self.launches, {})
        bases = [None] * len(self.launches) if self.vouched else self._bases()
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
        """Add the compiler's verdicts. A compile that outlasts the deadline is left for another run."""
        self.compiler.gather_across(self.launches, {}, math.inf)
        for number, rows in enumerate(trials):
            patience = deadline if number else math.inf
            if builds := self.compiler.gather_across(self.launches, rows[0].config, patience):
                by_launch = dict(zip((launch.fingerprint for launch in self.launches), builds, strict=True))
                yield [replace(row, **vars(by_launch[row.launch])) for row in rows]

    def measure(
        self,
        trials: Sequence[Sequence[Row]],
        gpu_worker: GpuWorker,
        deadline: float,
        warn: Callable[[str], None],
    ) -> Iterator[Row]:
        """Time what compiled. A configuration goes through the shapes from the fastest, until it is slow."""
        devices = dict(self._open(gpu_worker, warn))
        baselines_us = {key: device.baseline_us() for key, device in devices.items()}
        for number, rows in enumerate(trials):
            if number and time.monotonic() > deadline:
                return
            chance, slowdown = random.Random(repr(config_key(rows[0].config))), 1.0
            usable = sorted(
                (row for row in rows if row.launch in devices), key=lambda row: baselines_us[row.launch]
            )
            for row in usable:
                if row.status != Status.OK:
                    yield row
                    continue
                if slowdown * baselines_us[row.launch] > SLOWEST_US * (1 + 3 * (row is usable[0])):
                    break
                methods = [
                    "cold",
                    *(name for name, share in OTHER_METHODS.items() if chance.random() < share),
                ]
                if number % POWER_EVERY == 0 and row is usable[-1 - number // POWER_EVERY % len(usable)]:
                    methods = ["cold", "power"]
                measurements = devices[row.launch].survey(row.config, methods, brief=True)
                yield from (_with_measurement(row, measurement) for measurement in measurements)
                if measurements[0].time_us is None:
                    break  # It may have cost the process, and is likely to again.
                slowdown = measurements[0].time_us / baselines_us[row.launch]

    def untried(self, configs: Sequence[Config], done: Collection[tuple[str, ConfigKey]]) -> list[Config]:
        return [
            config
            for config in configs
            if not any((launch.fingerprint, config_key(config)) in done for launch in self.launches)
        ]

    def _bases(self) -> list[Workload | None]:
        return [analysis.workload for analysis in self.compiler.analyse_across(self.launches, [{}])[0]]

    def _analyse(self, configs: Sequence[Config], bases: Sequence[Workload | None]) -> list[list[Row]]:
        """Leaves out a shape on which the configuration would touch other memory than the script's own."""
        tilings = list(dict.fromkeys(config_key(tiling_of(config)) for config in configs))
        analyses = self.compiler.analyse_across(self.launches, [dict(tiling) for tiling in tilings])
        return [
            [
                replace(
                    self.blank,
                    kernel=launch.kernel,
                    shape=" ".join(launch.script.arguments),
                    signature=launch.signature,
                    launch=launch.fingerprint,
                    config=config,
                    options=options_of({**launch.options, **analysis.options, **config}),
                    workload=analysis.workload,
                )
                for launch, base, analysis in zip(
                    self.launches, bases, analyses[tilings.index(config_key(tiling_of(config)))], strict=True
                )
                if not (
                    base and analysis.workload and difference(base.footprint, analysis.workload.footprint)
                )
            ]
            for config in configs
        ]

    def _worth_compiling(self, row: Row) -> bool:
        if not row.workload or not row.options:
            return True
        [forecast] = estimate([(row.workload, row.options, None)], self.gpu)
        spared = forecast.exceeded and random.Random(repr(config_key(row.config))).random() > MISFIT_SHARE
        return not spared and forecast.facts.spill_bytes <= MAX_SPILL_BYTES

    def _open(self, gpu_worker: GpuWorker, warn: Callable[[str], None]) -> Iterator[tuple[str, LocalGpu]]:
        for launch, base in zip(self.launches, self._bases(), strict=True):
            try:
                device = LocalGpu(gpu_worker, launch, base)
                device.baseline_us()
            except Uncheckable as refusal:
                warn(f"{launch.kernel}({launch.signature}) is left out, because {refusal}.")
            else:
                yield launch.fingerprint, device


def _with_measurement(row: Row, measurement: Measurement) -> Row:
    return replace(
        row,
        **{name: value for name, value in vars(measurement).items() if name != "conditions"},
        **(vars(measurement.conditions) if measurement.conditions else {}),
        energy_uj=measurement.energy_uj,
    )

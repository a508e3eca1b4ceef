"""Filters dataset rows for training, groups them into tables, and subsamples each table."""

import math
import random
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from collectors.dataset.rows import Row
from collectors.records.config import config_key
from collectors.records.outcomes import Status, disturbed
from hardware_specs import GpuSpec, load_gpu
from perfmodel.lowering.plan import Plan
from perfmodel.program import CompilerFacts
from surrogate.arrays import Floats, Ints


@dataclass(frozen=True)
class Sample:
    row: Row
    gpu: GpuSpec

    @cached_property
    def plan(self) -> Plan:
        assert self.row.workload and self.row.options
        return Plan(self.row.workload, self.row.options, self.gpu)

    @property
    def facts(self) -> CompilerFacts:
        assert self.row.facts
        return self.row.facts

    @property
    def swept(self) -> bool:
        """Whether `tuner collect` made it, rather than an importer."""
        return self.row.source == "collect"

    @property
    def table(self) -> Hashable:
        """The key shared by comparable rows: the same problem, GPU and timing method."""
        row = self.row
        return row.gpu, row.source, row.family, row.kernel, row.shape, row.method


def samples_of(rows: Iterable[Row], specs: Sequence[GpuSpec] = ()) -> list[Sample]:
    """The rows of Triton kernels that the model can read, in an order that does not depend on their files."""
    usable = sorted(filter(_has_model_inputs, rows), key=_order)
    gpus = {spec.name: spec for spec in specs}
    gpus |= {name: load_gpu(name) for name in {row.gpu for row in usable} - gpus.keys()}
    return [Sample(row, gpus[row.gpu]) for row in usable]


def _has_model_inputs(row: Row) -> bool:
    return bool(row.workload and row.options and not row.workload.threads)


def _order(row: Row) -> tuple[str | float, ...]:
    config = repr(config_key(row.config))
    return row.family, row.kernel, row.gpu, row.shape, row.method, config, row.time_us or 0.0


def timed(samples: Iterable[Sample]) -> list[Sample]:
    """The samples with a reliable time: not on a shared GPU, disturbed, or throttled by a sustained run."""
    return [sample for sample in samples if _has_reliable_time(sample.row)]


def _has_reliable_time(row: Row) -> bool:
    return row.status == Status.OK and bool(row.time_us) and not (row.power_w or why_unused(row))


def why_unused(row: Row) -> str | None:
    """Why a row's time is neither fitted nor scored, if it has one. Completes "N times were ..."."""
    if not row.time_us:
        return None
    if not _has_model_inputs(row):
        return "given without the Triton IR that the model reads"
    if row.shared:
        return "taken while another process used the GPU. Stop it, and collect into a new folder"
    if not row.power_w and disturbed(row.time_us, row.spread_us or 0.0):
        return "too unsteady, as when the host is busy"
    return None


def compiled(samples: Iterable[Sample]) -> list[Sample]:
    """One sample for each binary, including those too large for their GPU."""
    found: dict[Hashable, Sample] = {}
    for sample in samples:
        row, facts = sample.row, sample.row.facts
        if facts:
            key = (row.family, row.kernel, sample.gpu.target, config_key(row.config))
            found.setdefault((key, facts.registers, facts.spill_bytes, facts.shared_bytes), sample)
    return list(found.values())


def subsampled(samples: Sequence[Sample], max_per_table: int) -> list[Sample]:
    tables: Mapping[Hashable, list[Sample]] = defaultdict(list)
    for sample in samples:
        tables[sample.table].append(sample)
    return [
        sample
        for table, members in tables.items()
        for sample in random.Random(repr(table)).sample(members, min(len(members), max_per_table))
    ]


def numbered(samples: Sequence[Sample], key: Callable[[Sample], Hashable]) -> Ints:
    """Label-encode the samples by `key`, from zero in order of first appearance."""
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(key(sample), len(numbers)) for sample in samples], dtype=np.int64)


def table_numbers(samples: Sequence[Sample]) -> Ints:
    return numbered(samples, lambda sample: sample.table)


def family_weights(samples: Sequence[Sample]) -> Floats:
    """Sample weights halfway between counting every row and counting every kernel equally."""
    families = numbered(samples, lambda sample: (sample.row.family, sample.row.kernel, sample.gpu.target))
    weights: Floats = 1 / np.sqrt(np.bincount(families)[families] + 20)
    return weights


def log_times(samples: Sequence[Sample]) -> Floats:
    return np.array([math.log(sample.row.time_us or math.nan) for sample in samples])

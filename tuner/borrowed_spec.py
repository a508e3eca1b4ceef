"""A spec for a GPU that has none: a related part's, with what the driver reports in place of its values."""

import math
import re
from dataclasses import replace

from collectors.errors import InputError
from collectors.records.machine import Machine
from hardware_specs import GpuSpec, SpecError, list_gpus, load_gpu

MEMORY_SHARES = (1, 1 / 2, 1 / 4, 1 / 8)
"""What a MIG slice or an AMD partition gets of the whole GPU's memory."""
_MIG_SUFFIX = re.compile(r" MIG .*")
_MODEL_NUMBER = re.compile(r"\b[A-Z]*\d{2,4}(?!\d|GB)")


def spec_of(machine: Machine) -> GpuSpec:
    """The built-in spec only if the driver shows all of that part. Otherwise `based_on` names the lender."""
    name = str(machine.gpu_name)
    try:
        whole = load_gpu(_MIG_SUFFIX.sub("", name))
    except SpecError:
        return _other_part(_closest(machine), machine)
    return _slice(whole, machine) if 0 < machine.sm_count < whole.sm_count else whole


def _closest(machine: Machine) -> GpuSpec:
    """Matrix rates follow the target, the model and the product line, and no driver reports them."""
    name = str(machine.gpu_name)

    def distance(gpu: GpuSpec) -> tuple[bool, bool, float]:
        other_model = not set(_MODEL_NUMBER.findall(name)) & set(_MODEL_NUMBER.findall(gpu.aliases[0]))
        pairs = [
            (machine.sm_count, gpu.sm_count),
            (machine.clock_mhz, gpu.clock_mhz),
            (machine.dram_bytes, gpu.dram_bytes),
            (machine.dram_bandwidth_gb_s, gpu.dram_bandwidth_gb_s),
        ]
        apart = sum(abs(math.log(ours / theirs)) for ours, theirs in pairs if ours)
        return other_model, ("GeForce" in name) != ("GeForce" in gpu.aliases[0]), apart

    if not (same_target := [gpu for gpu in list_gpus() if gpu.target == machine.target]):
        raise InputError(f"no spec fits the {name} ({machine.target}). Pass a spec file with --gpu.")
    return min(same_target, key=distance)


def _with_sms(base: GpuSpec, name: str, sm_count: int) -> GpuSpec:
    share = sm_count / base.sm_count
    return replace(
        base,
        name=name,
        aliases=(),
        based_on=base.name,
        sm_count=sm_count,
        l2_partitions=max(1, round(base.l2_partitions * share)),
        l2_bandwidth_gb_s=base.l2_bandwidth_gb_s * share,
        atomic_sectors_per_clock=base.atomic_sectors_per_clock * share,
    )


def _slice(whole: GpuSpec, machine: Machine) -> GpuSpec:
    name, reported = str(machine.gpu_name), (machine.dram_bytes or whole.dram_bytes) / whole.dram_bytes
    share = min(MEMORY_SHARES, key=lambda share: abs(math.log(share / reported)))
    part = _with_sms(whole, name if "MIG" in name else f"{whole.name}-{machine.sm_count}SM", machine.sm_count)
    l2_share = part.l2_partitions / whole.l2_partitions if whole.l2_partitions > 1 else share
    return replace(
        part,
        l2_bytes=round(whole.l2_bytes * l2_share),
        last_level_cache_bytes=round(whole.last_level_cache_bytes * share),
        last_level_bandwidth_gb_s=whole.last_level_bandwidth_gb_s * share,
        dram_bytes=round(whole.dram_bytes * share),
        dram_bandwidth_gb_s=whole.dram_bandwidth_gb_s * share,
    )


def _other_part(base: GpuSpec, machine: Machine) -> GpuSpec:
    part = _with_sms(base, str(machine.gpu_name), machine.sm_count or base.sm_count)
    speed = (machine.clock_mhz or base.clock_mhz) / base.clock_mhz
    return replace(
        part,
        clock_mhz=base.clock_mhz * speed,
        tensor_clock_mhz=base.tensor_clock_mhz * speed,
        l2_bandwidth_gb_s=part.l2_bandwidth_gb_s * speed,
        l2_bytes=machine.l2_bytes * part.l2_partitions or base.l2_bytes,
        dram_bytes=machine.dram_bytes or base.dram_bytes,
        dram_bandwidth_gb_s=machine.dram_bandwidth_gb_s or base.dram_bandwidth_gb_s,
    )


def changed_fields(gpu: GpuSpec) -> dict[str, float]:
    """The numbers in which a borrowed spec differs from its lender's."""
    base = vars(load_gpu(gpu.based_on or gpu.name))
    return {
        name: value
        for name, value in vars(gpu).items()
        if isinstance(value, int | float) and value != base[name]
    }

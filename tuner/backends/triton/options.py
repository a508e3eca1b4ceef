"""The values to try for Triton's compiler options, and for the flags that act like options.

Options such as `num_warps` change how a kernel is compiled, and not its IR. A "rare" option seldom helps, so
the search varies it only around its best candidates. `base` is the workload that the kernel's IR gives with
the script's own values, or None if the IR could not be analysed. `space.py` puts these values in the space.
"""

from collectors.compile.compiler import Compiler, EvidenceQuestion
from collectors.records.config import UNSET_OPTIONS, Config, Setting
from collectors.records.launch import Launch
from collectors.records.launch_details import TritonDetails
from collectors.records.outcomes import Status
from hardware_specs import GpuSpec
from perfmodel.lowering.matrix import capability
from perfmodel.workload import Workload
from tuner.space.space import OPTIONS

STAGES = (1, 2, 3, 4, 5, 6)
AMD_STAGES = (1, 2, 3)
MAX_WARPS = 32
MAX_WARPS_WITH_DOTS = 16
REGISTER_CAPS = (0, 64, 80, 96, 128, 168)
"""The values of `maxnreg`. 0 stands for no cap."""
_HOPPER_CAPABILITY = 90
_CLUSTER_MAJOR_CAPABILITIES = (9, 10)
_CDNA_WARP_SIZE = 64

OptionValues = dict[str, tuple[Setting, ...]]


def common_options(launch: Launch, base: Workload | None, gpu: GpuSpec) -> OptionValues:
    """Return the values of `num_warps`, of `num_stages`, and of any option that the script's list varies."""
    max_warps = MAX_WARPS_WITH_DOTS if base and base.dots else MAX_WARPS
    max_warps = min(max_warps, gpu.max_threads_per_block // gpu.warp_size)
    values: dict[str, set[Setting]] = {
        "num_warps": {2**power for power in range(max_warps.bit_length())},
        "num_stages": set(STAGES if gpu.vendor == "nvidia" else AMD_STAGES),
    }
    for name, script_value in launch.settable.items():
        if name not in OPTIONS:
            continue
        default = UNSET_OPTIONS.get(name, script_value)
        used_values = {script_value, *(config.get(name, default) for config in launch.listed)}
        if name in values or len(used_values) > 1:
            values.setdefault(name, set()).update(used_values)
    return {name: tuple(sorted(choices)) for name, choices in values.items()}


def rare_options(launch: Launch, base: Workload | None, gpu: GpuSpec) -> OptionValues:
    """Return the values of the options that seldom help, where they can affect this kernel."""
    if base is None:
        return {}
    values: OptionValues = {}
    if gpu.vendor == "amd":
        values["waves_per_eu"] = (0, 1, 2, 3, 4)
        if base.dots and gpu.warp_size == _CDNA_WARP_SIZE:
            values["matrix_instr_nonkdim"] = (0, 16, 32)
            if gpu.target != "gfx950":
                values["kpack"] = (1, 2)
    elif base.dots:
        values["maxnreg"] = REGISTER_CAPS
        has_clusters = capability(gpu) // 10 in _CLUSTER_MAJOR_CAPABILITIES
        if has_clusters and any(access.descriptor for access in base.accesses):
            values["num_ctas"] = (1, 2)  # A cluster gains by sharing the copies that descriptors make.
    return {
        name: tuple(sorted({*choices, launch.settable[name]}))
        for name, choices in values.items()
        if name not in launch.details.dropped_options
    }


def warp_specialising_flags(
    launch: Launch, compiler: Compiler, base: Workload | None, gpu: GpuSpec
) -> OptionValues:
    """Return both values of each constant that switches `tl.range(warp_specialize=...)`, from Hopper on.

    Each constant that is 0 or 1 is flipped. It counts if the loops change so, and the results do not.
    """
    if not (base and base.dots and gpu.vendor == "nvidia" and capability(gpu) >= _HOPPER_CAPABILITY):
        return {}
    flips: list[Config] = []
    for name, value in launch.constants.items():
        if name not in launch.derived and value in (0, 1):
            flips.append({name: type(value)(not value)})
    switching_flips = [
        flip
        for flip, analysis in zip(flips, compiler.analyse(launch, flips), strict=True)
        if analysis.workload and _is_specialised(analysis.workload) != _is_specialised(base)
    ]
    answers = compiler.evidence([EvidenceQuestion(launch, flip) for flip in switching_flips])
    values: OptionValues = {}
    for flip, evidence in zip(switching_flips, answers, strict=True):
        [(name, flipped_value)] = flip.items()
        if not evidence.differs:
            values[name] = tuple(sorted([flipped_value, launch.constants[name]]))
    return values


def _is_specialised(workload: Workload) -> bool:
    return any(loop.warp_specialized for loop in workload.loops)


def warps_are_tied(launch: Launch, compiler: Compiler) -> bool:
    """Return whether a Gluon kernel, whose source fixes its layouts, compiles only with its `num_warps`."""
    assert isinstance(launch.details, TritonDetails)
    listed_counts = {config.get("num_warps") for config in launch.listed}
    if not launch.details.explicit_layouts or len(listed_counts) > 1:
        return False
    warps = int(launch.options["num_warps"])
    steps = [{"num_warps": count} for count in (warps // 2, 2 * warps) if count]
    return all(analysis.status != Status.OK for analysis in compiler.analyse(launch, steps))


def prefetch_hazard(launch: Launch, compiler: Compiler, base: Workload | None) -> str:
    """Say, as a verb phrase, what more pipeline stages would break with the script's tiling, if anything."""
    if not (base and base.dots):
        return ""
    return compiler.evidence([EvidenceQuestion(launch, {})])[0].prefetch_hazard


def stages_have_effect(base: Workload | None) -> bool:
    """Return whether `num_stages` may change the binary: there is a dot, and a loop that does not set it."""
    if not base:
        return True
    return bool(base.dots) and any(loop.num_stages is None for loop in base.loops)

"""Reads the assembly that Triton and hipRTC emit for AMD GPUs."""

import re

from collectors.disasm.regions import MachineCodeError, split_regions
from perfmodel.program import CodeRegion

_CLASSES = {
    "tensor": r"v_(mfma|wmma|smfmac)",
    "spill": r"scratch_",
    "load": r"(global|buffer|flat)_load",
    "store": r"(global|buffer|flat)_(store|atomic)",
    "shuffle": r"ds_(bpermute|permute|swizzle)|v_(readlane|permlane)",
    "shared": r"ds_",
    "barrier": r"s_barrier",
    "special": r"v_(exp|log|rcp|rsq|sqrt|sin|cos)_",
    "double": r"v_\w*f64",
    "float": r"v_\w*f(16|32)",
    "integer": r"v_",
}
_CLASSIFIER = re.compile("|".join(f"(?P<{kind}>{pattern})" for kind, pattern in _CLASSES.items()))


def read_amdgcn(assembly: str) -> tuple[int, int, tuple[CodeRegion, ...]]:
    """Return vector registers, spilled bytes for each lane, and the instruction mix."""
    classes: list[str] = []
    labels, jumps = {}, []
    for line in assembly.partition(".Lfunc_end")[0].splitlines():
        if label := re.match(r"(\.LBB\w+):", line):
            labels[label[1]] = len(classes)
        elif instruction := re.match(r"\s+([a-z]\w+)\s*(\S*)", line):
            if "branch" in instruction[1]:
                jumps.append((len(classes), instruction[2]))
            found = _CLASSIFIER.match(instruction[1])
            spills = re.search(r"Folded (Spill|Reload)", line)  # Before gfx942, as a buffer's load or store.
            classes.append("spill" if spills else found.lastgroup or "other" if found else "other")
    branches = [(position, labels[target]) for position, target in jumps if target in labels]
    registers, scratch = (_number(assembly, key) for key in ("vgpr_count", "private_segment_fixed_size"))
    return registers, scratch, split_regions(classes, branches)


def only_kernel(assembly: str, name: str) -> str:
    """One kernel's code and metadata, out of several."""
    entries = assembly.rpartition("amdhsa.kernels:")[2].split("\n  - ")
    own = (entry for entry in entries if re.search(rf"\.name:\s+{re.escape(name)}$", entry, re.MULTILINE))
    return assembly.partition(f"\n{name}:")[2].partition(".Lfunc_end")[0] + ".Lfunc_end" + "".join(own)


def _number(assembly: str, key: str) -> int:
    if not (found := re.search(rf"\.{key}:\s*(\d{{1,9}})\b", assembly)):
        raise MachineCodeError(f"the assembly does not state its {key}")
    return int(found[1])

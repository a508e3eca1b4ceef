"""Reads registers, spills and the instruction mix from the assembly that Triton and hipRTC emit for AMD GPUs.

The assembly is text. A kernel's code runs up to the label `.Lfunc_end`, and a block of metadata at the end of
the file states each kernel's resources. Each instruction gets a class from its mnemonic, and
`collectors.disasm.regions` counts the classes in each loop for the performance model.
"""

import re

from collectors.disasm.regions import MachineCodeError, MachineCodeSummary, split_regions

_END_OF_CODE = ".Lfunc_end"
_MNEMONICS_BY_CLASS = {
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
"""A pattern for the start of each class's mnemonics. The first that matches decides."""
_CLASSIFIER = re.compile("|".join(f"(?P<{name}>{pattern})" for name, pattern in _MNEMONICS_BY_CLASS.items()))
_LABEL = re.compile(r"(\.LBB\w+):")
_MNEMONIC_AND_FIRST_OPERAND = re.compile(r"\s+([a-z]\w+)\s*(\S*)")
_SPILL_COMMENT = re.compile(r"Folded (Spill|Reload)")


def read_amdgcn(assembly: str) -> MachineCodeSummary:
    """Summarise assembly that holds one kernel, or raise MachineCodeError."""
    classes: list[str] = []
    label_positions = {}
    jumps = []  # The position of each branch, with the label that it goes to.
    for line in assembly.partition(_END_OF_CODE)[0].splitlines():
        if label := _LABEL.match(line):
            label_positions[label[1]] = len(classes)
        elif instruction := _MNEMONIC_AND_FIRST_OPERAND.match(line):
            mnemonic, operand = instruction.groups()
            if "branch" in mnemonic:
                jumps.append((len(classes), operand))
            classes.append(_classify(mnemonic, line))
    branches = [(position, label_positions[name]) for position, name in jumps if name in label_positions]
    return MachineCodeSummary(
        registers=_metadata_number(assembly, "vgpr_count"),
        spill_bytes=_metadata_number(assembly, "private_segment_fixed_size"),
        regions=split_regions(classes, branches),
    )


def extract_kernel(assembly: str, name: str) -> str:
    """Cut one kernel's code and metadata out of assembly that holds several, for `read_amdgcn`."""
    from_kernel_on = assembly.partition(f"\n{name}:")[2]
    code = from_kernel_on.partition(_END_OF_CODE)[0]
    metadata_entries = assembly.rpartition("amdhsa.kernels:")[2].split("\n  - ")
    names_the_kernel = re.compile(rf"\.name:\s+{re.escape(name)}$", re.MULTILINE)
    metadata = "".join(entry for entry in metadata_entries if names_the_kernel.search(entry))
    return code + _END_OF_CODE + metadata


def _classify(mnemonic: str, line: str) -> str:
    # Before gfx942 a spill is a buffer's ordinary load or store, and only the compiler's comment tells.
    if _SPILL_COMMENT.search(line):
        return "spill"
    match = _CLASSIFIER.match(mnemonic)
    return match.lastgroup if match and match.lastgroup else "other"


def _metadata_number(assembly: str, key: str) -> int:
    match = re.search(rf"\.{key}:\s*(\d{{1,9}})\b", assembly)
    if not match:
        raise MachineCodeError(f"the assembly does not state its {key}")
    return int(match[1])

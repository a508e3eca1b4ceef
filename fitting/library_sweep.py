"""Sweeps the kernels of libraries into a dataset.

Each operation becomes a family, with inferred spaces. The `training` part belongs to the corpus, and nothing
is ever fitted on the `sealed` part. Both are from Liger-Kernel, fla-core and FlagGems. The `other-libraries`
part is sealed too, and `benchmarks/scripts/other_libraries.py` names its libraries. It needs those, and a GPU
unless it only compiles. A repeat resumes.
"""

from pathlib import Path

from benchmarks import SCRIPTS
from benchmarks.scripts import other_libraries, sealed_operations
from collectors.capture.find_script import find_script
from collectors.dataset.families import KernelFamily
from fitting.sweeping import sweep_from_command_line

TRAINING_OPERATIONS = {
    "liger": "fused_add_rms_norm group_norm poly_norm dyt softmax sparsemax jsd tvd",
    "fla": """chunk_simple_gla chunk_gla chunk_gated_delta_rule fused_recurrent_gla fused_recurrent_delta_rule
        fused_recurrent_hgrn parallel_attn rms_norm gated_norm rotary cross_entropy short_convolution""",
    "gems": "bmm mv add log_softmax layer_norm rms_norm sum argmax cumsum triu embedding index_select topk",
}
"""For each library, names from `benchmarks/scripts/operations.py`."""
SEALED_SCRIPTS = {"sealed": sealed_operations, "other-libraries": other_libraries}
PARTS = ("training", *SEALED_SCRIPTS)


def families(part):
    """Return the families of one of the `PARTS`."""
    scripts = {}
    if part in SEALED_SCRIPTS:
        for name in SEALED_SCRIPTS[part].NAMES:
            scripts[name] = find_script(Path(SEALED_SCRIPTS[part].__file__), (name,))
    else:
        for library, names in TRAINING_OPERATIONS.items():
            for name in names.split():
                scripts[f"{library}_{name}"] = find_script(SCRIPTS / "operations.py", (library, name))
    return [KernelFamily(name, (script,)) for name, script in scripts.items()]


def main():
    sweep_from_command_line(__doc__, PARTS, families, default_configs=48)

"""Sweeps CUDA kernels into a dataset.

The `training` part is the corpus's CUDA families and the generated ones. Nothing is ever fitted on the
`held-out` part, which is the kernels of `benchmarks/cuda/held_out`. It needs NVRTC, and a GPU unless it only
compiles. A repeat resumes.
"""

from benchmarks import ROOT
from collectors.capture.find_script import find_script
from collectors.dataset.families import CONFIGS_PER_SEED, CORPUS, KernelFamily
from collectors.generator.cuda.kernels import generate
from fitting.sweeping import sweep_from_command_line

SOURCES = {"training": CORPUS / "cuda", "held-out": ROOT / "benchmarks/cuda/held_out"}
SEEDS = 300
SEEDS_PER_FAMILY = 20
GENERATED_FOLDER = ROOT / ".generated_cache"
"""A launch is known by its file's path too, so a sweep can resume only in the same folder."""


def generated_script(seed):
    kernel = generate(seed)
    GENERATED_FOLDER.mkdir(exist_ok=True)
    source = GENERATED_FOLDER / f"{kernel.name}.cu"
    source.write_text(kernel.source)
    source.with_suffix(".toml").write_text(kernel.problem)
    return find_script(source)


def families(part):
    """Return the families of one of the `SOURCES`."""
    chosen = [
        KernelFamily(f"cuda_{path.stem}", (find_script(path),)) for path in sorted(SOURCES[part].glob("*.cu"))
    ]
    if part == "training":
        for first in range(0, SEEDS, SEEDS_PER_FAMILY):
            scripts = tuple(map(generated_script, range(first, first + SEEDS_PER_FAMILY)))
            chosen.append(KernelFamily(f"generated_cuda_{first}", scripts, max_configs=CONFIGS_PER_SEED))
    return chosen


def main():
    sweep_from_command_line(__doc__, list(SOURCES), families, default_configs=60)

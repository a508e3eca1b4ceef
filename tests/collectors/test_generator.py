import hashlib
import subprocess
import sys

import pytest

from collectors.compile.compiler import EvidenceQuestion
from collectors.dataset.families import corpus
from collectors.generator.cuda import kernels as cuda_kernels
from collectors.generator.kernels import OUTLINES, generate


@pytest.mark.parametrize(
    ("tiling", "seeds"), [("1d", (1, 4)), ("rows", (0, 2)), ("2d", (0, 8)), ("3d", (0, 6))]
)
def test_a_kernel_stays_in_its_tensors_and_any_tiling_agrees(tuner, tiling, seeds):
    command = [sys.executable, tuner.script("generated_agree"), tiling, *map(str, seeds)]
    done = subprocess.run(command, env=tuner.environment, capture_output=True, text=True)
    assert done.stdout.splitlines() == [f"{seed} agrees" for seed in range(*seeds)], done.stderr


@pytest.mark.parametrize("seed", [1, 7, 12, 17, 19, 25])
def test_a_cuda_kernel_stays_in_its_arrays_and_any_configuration_agrees(capture, tmp_path, seed):
    kernel = cuda_kernels.generate(seed)
    (tmp_path / "kernel.cu").write_text(kernel.source)
    (tmp_path / "kernel.toml").write_text(kernel.problem)
    found = capture(tmp_path / "kernel.cu")
    [launch] = found.launches
    config = {"THREADS_X": 16, "THREADS_Y": 8, "TILE_X": 4, "TILE_Y": 2}
    [analysis] = found.compiler.analyse(launch, [config])
    footprint = analysis.workload.footprint
    for name, extent in (footprint.reads | footprint.writes).items():
        assert 0 <= extent.first_byte <= extent.end_byte <= footprint.sizes[name]
    [evidence] = found.compiler.evidence([EvidenceQuestion(launch, config, {})])
    assert evidence.verdict == "same"


def test_a_seed_keeps_its_kernel():
    """Rows name a kernel by its seed alone."""
    drafts = [generate(tiling, seed) for tiling in OUTLINES for seed in range(320)]
    texts = {draft.source("kernel") + repr((draft.tensors, draft.lengths)) for draft in drafts}
    assert len(texts) == len(drafts)
    assert hashlib.sha256("".join(sorted(texts)).encode()).hexdigest()[:16] == "472a2a652a930f0c"


def test_a_table_of_seeds_is_swept_in_families(tuner):
    seeds = [script.arguments for family in corpus(["generated_3d"]) for script in family.shapes]
    assert seeds == [("3d", str(seed)) for seed in range(240)]
    [family] = corpus(["generated_3d_40"])
    script = family.shapes[0]
    [kernel] = tuner.document("predict", script.path, "--gpu", "H100", "--", *script.arguments)["kernels"]
    assert (kernel["name"], kernel["status"]) == ("generated_3d_40", "ok")

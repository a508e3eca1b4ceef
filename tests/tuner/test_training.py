"""`train`, `evaluate` and the part of `calibrate` that needs no GPU, on real rows."""

from dataclasses import replace

import pytest

from collectors.dataset.families import CORPUS
from collectors.dataset.rows import read_rows, write_rows
from collectors.errors import RunError
from collectors.records.machine import Machine
from hardware_specs import load_gpu
from surrogate.model.forecast import Basis
from surrogate.model.storage import load_model, shipped_model
from surrogate.training.samples import samples_of, timed
from tuner.commands.collect.calibrate import write_spec

FAMILIES = ("adam", "router", "max_pool", "cross_entropy")
FIGURES = {"clock_mhz": 1980.0, "dram_efficiency": 0.894, "l2_latency_clocks": 284.71}


@pytest.fixture(scope="module")
def rows(corpus_files):
    found = read_rows(corpus_files(*FAMILIES))
    return [row for at, row in enumerate(found) if row.power_w or at % (len(found) // 700) == 0]


def slowed(rows, factor, **changes):
    return [replace(row, time_us=row.time_us and factor * row.time_us, **changes) for row in rows]


@pytest.mark.slow
def test_training_repeats_exactly_and_learns_a_users_gpu(tuner, rows):
    (tuner.folder / "mine.toml").write_text('extends = "H100"')
    write_rows(tuner.folder / "a.parquet", slowed(rows, 2, gpu="mine"))
    write_rows(tuner.folder / "b.parquet", slowed(rows[::-1], 2, gpu="mine"))
    assert "--gpu" in tuner.refusal("train", "a.parquet", "--no-corpus", "--out", "a.zip")
    for name in "ab":
        tuner.document(
            "train", f"{name}.parquet", "--no-corpus", "--gpu", "mine.toml", "--out", f"{name}.zip"
        )
    assert (tuner.folder / "a.zip").read_bytes() == (tuner.folder / "b.zip").read_bytes()
    before, after = (
        tuner.document("predict", tuner.script("adam"), "--gpu", "mine.toml", *flags)["kernels"][0]
        for flags in ((), ("--model", "a.zip"))
    )
    assert after["time_us"] / before["time_us"] == pytest.approx(2, rel=0.2)
    assert (before["basis"], after["basis"]) == ("architecture_measured", "gpu_measured")


def test_cuda_kernels_are_swept_and_get_a_correction_of_their_own(tuner, rows):
    source = CORPUS / "cuda/transpose.cu"  # Its baseline has no shared memory, and others do.
    tuner.document("collect", source, "--out", "compiled", "--compile-for", "H100", "--configs", 12)
    compiled = read_rows([tuner.folder / "compiled"])
    assert [row.workload.threads.file for row in compiled] == ["transpose.cu"] * 12
    cases = [(row.workload, row.options, row.facts) for row in compiled]
    before = shipped_model().forecast(cases, load_gpu("H100"))
    twice_as_slow = [
        replace(row, family=family, method="cold", time_us=2 * forecast.analytical_us)
        for family in "abc"
        for row, forecast in zip(compiled, before, strict=True)
    ]
    write_rows(tuner.folder / "a.parquet", [*rows[::4], *twice_as_slow])
    tuner.document("train", "a.parquet", "--no-corpus", "--out", "a.zip")
    for forecast in load_model(tuner.folder / "a.zip").forecast(cases, load_gpu("H100")):
        assert forecast.time_us / forecast.analytical_us == pytest.approx(2, rel=0.1)


@pytest.mark.parametrize("command", [("train", "--out", "m.zip"), ("evaluate",)])
def test_times_that_go_unused_are_counted_with_their_cause(tuner, rows, command):
    good = [sample.row for sample in timed(samples_of(rows)) if sample.row.family == "adam"][:10]
    faults = [{"shared": True}] * 3 + [{"spread_us": 1e6}] * 2 + [{"workload": None}] + [{}] * 4
    mixed = [replace(row, **fault) for row, fault in zip(good, faults, strict=True)]
    write_rows(tuner.folder / "a.parquet", mixed)
    said = tuner.refusal(*command, "a.parquet", "--no-corpus")
    for count, cause in ((3, "taken while another process"), (2, "too unsteady"), (1, "given without")):
        assert f"a.parquet: {count} of 10 times are not fitted or scored, since they were {cause}" in said


def test_training_needs_several_families(tuner, corpus_files):
    assert "at least 3" in tuner.refusal("train", *corpus_files("adam"), "--no-corpus", "--out", "m.zip")
    assert not (tuner.folder / "m.zip").exists()


def test_evaluation_never_sees_what_it_scores(tuner, rows):
    odd = [row for row in rows if row.family == "adam"]
    others = [row for row in rows if row.family != "adam"]
    write_rows(
        tuner.folder / "d.parquet", [*others, *slowed(odd, 10), *slowed(others, 30, gpu="A100", source="x")]
    )
    result = tuner.document("evaluate", "d.parquet", "--no-corpus")
    families = {family["name"]: family["scores"] for family in result["families"]}
    assert set(families) == set(FAMILIES)
    assert set(families["adam"]) == {"surrogate", "uncompiled", "analytical", "roofline", "forest"}
    assert families["adam"]["surrogate"]["error_pct"] > 80
    assert families["adam"]["surrogate"]["coverage_pct"] < 10
    [gpu] = result["gpus"]
    assert (gpu["name"], gpu["basis"]) == ("A100 (x)", "spec_only")
    assert gpu["scores"]["surrogate"]["error_pct"] > 80


def test_a_calibrated_spec_corrects_predictions(tmp_path, rows):
    machine = Machine("3.6.0", 'NVIDIA "Mystery"', "sm_90", 132, l2_bytes=50 * 2**20)
    gpu = replace(load_gpu("H100"), name=machine.gpu_name, based_on="H100")
    result = write_spec(tmp_path / "m.toml", machine, gpu, FIGURES, slowed(rows, 1.5, gpu=gpu.name))
    assert result.correction.error_after_pct < 0.5 * result.correction.error_before_pct
    spec = load_gpu(tmp_path / "m.toml")
    assert (spec.l2_latency_clocks, "l2_latency_clocks" in spec.measured) == (284.7, True)
    cases = [(rows[0].workload, rows[0].options, rows[0].facts)]
    plain, corrected = (shipped_model().forecast(cases, gpu)[0] for gpu in (load_gpu("H100"), spec))
    assert corrected.time_us / plain.time_us == pytest.approx(1.5, rel=0.1)
    assert corrected.basis == Basis.GPU
    (tmp_path / "wide.toml").write_text('extends = "m.toml"\nsm_count = 200')
    assert shipped_model().forecast(cases, load_gpu(tmp_path / "wide.toml"))[0].basis == Basis.ARCHITECTURE


def test_calibration_refuses_a_shared_gpu(tmp_path, rows):
    with pytest.raises(RunError, match="Stop other work"):
        write_spec(
            tmp_path / "m.toml", Machine("3.6.0"), load_gpu("H100"), FIGURES, slowed(rows, 1, shared=True)
        )


def test_calibration_needs_a_gpu_and_overwrites_nothing(tuner):
    assert "no GPU" in tuner.refusal("calibrate", status=1)
    (tuner.folder / "calibrated.toml").write_text("precious")
    assert "new file" in tuner.refusal("calibrate")

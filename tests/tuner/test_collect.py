"""`tuner collect`. Without a GPU it compiles, which takes the same path up to the timing."""

import math
from dataclasses import fields
from types import SimpleNamespace

import pytest

from collectors.dataset.rows import DatasetRow, read_rows
from collectors.records.config import config_key
from collectors.records.outcomes import Conditions, Measurement, Status
from tuner.commands.collect.sweep import Sweep

FOUR_WARPS = ("--space", "num_warps=4", "--space", "num_stages=3")


def test_it_keeps_failures_and_resumes(tuner):
    command = ("collect", tuner.script("in_place"), "--out", "d", "--compile-for", "A100", *FOUR_WARPS)
    first = tuner.document(*command, "--space", "BLOCK=100,256")
    assert (first["statuses"], first["complete"]) == ({"ok": 1, "compile_error": 1}, True)
    second = tuner.document(*command, "--space", "BLOCK=100,256,512")
    assert (second["earlier_rows"], second["rows"]) == (2, 1)
    rows = {row.config["BLOCK"]: row for row in read_rows([tuner.folder / "d"])}
    assert rows[100].status == Status.COMPILE_ERROR
    assert (rows[512].gpu, rows[512].time_us, rows[512].workload.programs) == ("A100", None, 7813)
    assert rows[512].facts.registers > 0


def test_a_sweep_of_transformations_stores_each_with_its_own_workload(tuner):
    space = ("--space", "BLOCK=8,16,32,64", "--space", "num_warps=1,2,4", "--space", "num_stages=3")
    flags = ("--out", "d", "--compile-for", "H100", "--transformed", *space)
    tuner.document("collect", tuner.script("fixed_choices"), *flags, "--", "row_sums", "8x1024")
    rows = list(read_rows([tuner.folder / "d"]))
    assert all(any(name.startswith("@") for name in row.config) for row in rows)
    for row in rows:
        [loop] = row.workload.loops
        assert loop.unroll_factor == row.config.get("@loop1.loop_unroll_factor", 1)
        assert loop.num_stages == row.config.get("@loop1.num_stages")
    assert any(row.workload.loops[0].unroll_factor > 1 for row in rows)


def test_a_time_limit_cuts_a_sweep_short_and_the_next_goes_on(tuner):
    command = ("collect", "--family", "embedding", "--out", "d", "--compile-for", "H100", "--time-limit", 1)
    results = [tuner.document(*command) for _ in range(2)]
    assert all(result["rows"] and not result["complete"] for result in results)
    keys = [(row.launch, config_key(row.config)) for row in read_rows([tuner.folder / "d"])]
    assert len(keys) == len(set(keys))


def test_each_measurement_becomes_a_row_until_a_shape_is_too_slow(monkeypatch):
    conditions = Conditions(**{field.name: 1 for field in fields(Conditions)})

    def device(baseline_us):
        def survey(config, methods, brief):
            outcome = {"time_us": 10 * baseline_us, "conditions": conditions, "same_bits": True}
            return [Measurement(method=method, **outcome) for method in methods]

        return SimpleNamespace(baseline_us=lambda: baseline_us, survey=survey)

    devices = {"large": device(5000.0), "small": device(2.0)}
    monkeypatch.setattr(Sweep, "_open_devices", lambda *_: devices)
    shared = {"family": "f", "kernel": "k", "shape": "", "method": "", "gpu": "H100"}
    compiled = [[DatasetRow(launch=name, config={"BLOCK": 64}, **shared) for name in devices]]
    sweep = Sweep(launches=[], compiler=None, gpu=None, template=None, space=None, known_correct=True)
    rows = list(sweep.measure(compiled, None, math.inf, print))
    assert rows[0].method == "cold"
    assert {(row.launch, row.time_us, row.clock_mhz) for row in rows} == {("small", 20.0, 1)}


@pytest.mark.parametrize(
    ("flags", "message", "status"),
    [
        (("--family", "nope"), "no family 'nope'", 2),
        (("--space", "BLOCK=1"), "apply to a script", 2),
        (("--family", "adam"), "no GPU to measure on", 1),
    ],
)
def test_refusals(tuner, flags, message, status):
    assert message in tuner.refusal("collect", "--out", "d", *flags, status=status)


@pytest.mark.gpu
@pytest.mark.xdist_group("gpu")
def test_on_a_gpu_rows_have_times_conditions_and_power(tuner):
    tuner.document("collect", tuner.script("in_place"), "--out", "d", "--configs", 16)
    rows = read_rows([tuner.folder / "d"])
    assert {row.method for row in rows if row.time_us} == {"cold", "warm", "graph"}
    assert all(row.clock_mhz and row.driver_version for row in rows if row.time_us)
    assert any(row.power_w and 50 < row.power_w < 1500 for row in rows)


@pytest.mark.gpu
@pytest.mark.xdist_group("gpu")
def test_on_a_gpu_calibration_writes_a_spec_that_predicts(tuner):
    assert tuner.document("calibrate", "--time-limit", 45)["correction"]["error_after_pct"] < 30
    result = tuner.document("predict", tuner.script("in_place"), "--gpu", "calibrated.toml")
    assert result["kernels"][0]["basis"] == "gpu_measured"


@pytest.mark.gpu
@pytest.mark.xdist_group("gpu")
def test_on_a_gpu_the_counters_agree_with_the_model(tuner, machine):
    flags = ("--gpu", machine.gpu_name, "--profile", "--config", "BLOCK=1024")
    done = tuner(tuner.script("in_place"), *flags, verb="explain")
    if "not on the PATH" in done.stderr:
        pytest.skip("no Nsight Compute")
    [kernel] = tuner.document("explain", tuner.script("in_place"), *flags)["kernels"]
    for name in ("instructions", "l2_bytes"):
        assert kernel["counters"][name] == pytest.approx(kernel["demand"][name], rel=0.2)

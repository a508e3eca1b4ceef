"""`predict`, `rank`, `explain`, `check` and `gpus`, through the real command and the API."""

import json
from pathlib import Path

import pytest

import tuner as api

POOR = Path(__file__).parents[2] / "tests/scripts/poor.py"


def test_predict_compares_gpus_and_takes_a_spec_file(tuner):
    (tuner.folder / "wide.toml").write_text('extends = "A100"\n[scale]\ndram_bandwidth_gb_s = 2')
    flags = ("--gpu", "A100,wide.toml", "--config", "BLOCK=1024")
    result = tuner.document("predict", tuner.script("in_place"), *flags)
    plain, wide = (answer["kernels"][0] for answer in result["gpus"])
    assert (result["gpu"], result["kernels"]) == ("A100", [plain])
    assert (plain["config"]["BLOCK"], plain["bound"], plain["measured"]) == (1024, "dram", False)
    assert plain["low_us"] < plain["time_us"] < plain["high_us"]
    assert wide["time_us"] < 0.8 * plain["time_us"]


def test_rank_lists_each_candidate_once_with_failures_last(tuner):
    (tuner.folder / "c.csv").write_text("block;num_warps\n100;4\n32;4\n1024;64\n1024;4\n32;4")
    result = tuner.document("rank", tuner.script("in_place"), "--gpu", "H100", "--candidates", "c.csv")
    order = [
        (*candidate["config"].values(), candidate["status"])
        for candidate in result["kernels"][0]["candidates"]
    ]
    assert order[:2] == [(1024, 4, "ok"), (32, 4, "ok")]
    assert sorted(order[2:]) == [(100, 4, "compile_error"), (1024, 64, "out_of_resources")]


def test_explain_names_the_line_and_the_cure(tuner):
    done = tuner(POOR, "--gpu", "H100", "--", "columns", verb="explain")
    assert "speed of light" in done.stdout
    assert "2 * tl.load(x + at)" in done.stdout
    assert "only 12% of each sector is used" in done.stdout


def test_explain_offers_a_configuration_with_its_line_and_gain(tuner):
    [kernel] = tuner.document("explain", POOR, "--gpu", "H100", "--", "tiny")["kernels"]
    [finding] = kernel["findings"]
    assert (finding["kind"], finding["line"].rpartition(":")[0]) == ("config", str(POOR))
    assert finding["config"]["BLOCK"] >= 512
    assert finding["speedup"] > 3
    assert f"BLOCK={finding['config']['BLOCK']}" in kernel["advice"][0]


def test_no_limit_is_above_the_forecast(tuner):
    [kernel] = tuner.document("explain", POOR, "--gpu", "H100", "--", "atomics")["kernels"]
    assert kernel["limits_us"]["atomics"] == max(kernel["limits_us"].values()) <= kernel["time_us"]


def test_check_names_what_does_not_fit(tuner):
    source = (
        tuner.script("matmul")
        .read_text()
        .replace('"BLOCK_N": 128, "BLOCK_K": 32', '"BLOCK_N": 128, "BLOCK_K": 128')
    )
    (tuner.folder / "big.py").write_text(source.replace("num_stages=4", "num_stages=3"))
    done = tuner("big.py", "--gpu", "H100,L4", verb="check")
    assert done.returncode == 1
    assert "H100: 2 of 2" in done.stdout
    assert "L4: 1 of 2" in done.stdout
    assert "BLOCK_K=128" in done.stdout


def test_gpus(tuner):
    assert {"H100", "MI300X"} <= {gpu["name"] for gpu in tuner.document("gpus")["gpus"]}


def test_with_no_gpu_rank_varies_only_what_is_safe_and_names_the_rest(tuner):
    flags = ("--gpu", "H100", "--kernel", "sums_maxima", "--compile-seconds", 0)
    [kernel] = tuner.document("rank", tuner.script("opaque"), *flags)["kernels"]
    assert {name for candidate in kernel["candidates"] for name in candidate["config"]} == {
        "num_warps",
        "num_stages",
    }
    assert "Values of A below the script's need a GPU" in kernel["notes"][0]


def test_the_api(tuner):
    answer = api.rank(tuner.script("row_norm"), "H100", candidates=[{"COLUMNS": 16}, {"COLUMNS": 1024}])
    assert [candidate.config["COLUMNS"] for candidate in answer.kernels[0].candidates] == [1024, 16]
    with pytest.raises(api.InputError, match="does not exist"):
        api.predict("missing.py", "H100")


def test_predict_says_what_its_interval_rests_on(tuner):
    result = tuner.document("predict", tuner.script("in_place"), "--gpu", "H100,H20,MI300X")
    kernels = [answer["kernels"][0] for answer in result["gpus"]]
    assert [kernel["basis"] for kernel in kernels] == ["gpu_measured", "architecture_measured", "spec_only"]
    assert 100 < kernels[0]["power_w"] <= 700


def test_a_measurement_on_one_gpu_anchors_another(tuner):
    script = tuner.script("in_place")
    plain, other = (
        answer["kernels"][0] for answer in tuner.document("predict", script, "--gpu", "H100,H20")["gpus"]
    )
    (tuner.folder / "t.csv").write_text(f"BLOCK,time_us\n32,{2 * plain['time_us']}")
    (tuner.folder / "run.json").write_text(json.dumps(tuner.document("run", script, "--replay", "t.csv")))
    same, moved = (
        tuner.document("predict", script, "--gpu", gpu, "--from", results)["kernels"][0]
        for gpu, results in (("H100", "run.json"), ("H20", ".tuner"))
    )
    assert same["time_us"] == pytest.approx(2 * plain["time_us"])
    assert 1.2 < moved["time_us"] / other["time_us"] < 2
    assert moved["high_us"] / moved["low_us"] < other["high_us"] / other["low_us"]
    assert (moved["anchored_on"], moved["measured"]) == (["H100"], False)
    unrelated = tuner.document("predict", tuner.script("atomic_sum"), "--gpu", "H100", "--from", ".tuner")
    assert "Not anchored" in unrelated["kernels"][0]["notes"][-1]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "does not exist"),
        ("[1]", "not the output of"),
        ('{"gpu": "H100", "kernels": []}', "no measured time"),
    ],
)
def test_results_that_cannot_anchor(tuner, content, message):
    if content:
        (tuner.folder / "r.json").write_text(content)
    assert message in tuner.refusal("predict", tuner.script("in_place"), "--gpu", "H100", "--from", "r.json")


def test_a_missing_triton_comes_with_its_cure(tuner):
    (tuner.folder / "triton.py").write_text("raise ModuleNotFoundError(name='triton')")
    tuner.environment["PYTHONPATH"] = f"{tuner.folder}:{tuner.environment['PYTHONPATH']}"
    tuner.preloaded = None
    message = tuner.refusal("run", tuner.script("in_place"), status=1)
    assert "uv pip install triton" in message


def test_an_unusable_triton_is_named(tuner):
    (tuner.folder / "old").mkdir()
    (tuner.folder / "old" / "triton.py").write_text('__version__ = "2.1.0"')
    tuner.environment["PYTHONPATH"] = f"{tuner.folder / 'old'}:{tuner.environment['PYTHONPATH']}"
    tuner.preloaded = None
    message = tuner.refusal("predict", tuner.script("in_place"), "--gpu", "H100", status=1)
    assert "Triton 2.1.0 is untested" in message
    assert "cannot work with torch and Triton 2.1.0" in message

"""What users have stored must open in every later release. A sample in `formats/` is never rewritten."""

import json
import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest

from collectors.dataset import rows as dataset_rows
from collectors.dataset.rows import read_rows
from collectors.io import problems
from collectors.records.served import CallIdentity
from hardware_specs import files as spec_files
from hardware_specs import load_gpu
from surrogate.llm import client
from surrogate.model import storage
from surrogate.model.storage import load_model
from tuner import results
from tuner.commands.check import baseline
from tuner.commands.check.baseline import read_baseline
from tuner.commands.check.judge import Judge
from tuner.rewrite import journal
from tuner.store import misses, schema, winners
from tuner.store.database import Store, TrialKey
from tuner.store.history import read_results
from tuner.store.misses import read_misses, save_misses
from tuner.store.winners import as_json, read_tuned, read_winners
from tuner.winners.tuned import Needs

SAMPLES = Path(__file__).with_name("formats")
CONFIG = {"BLOCK": 512, "num_warps": 2}
CURRENT_VERSIONS = {
    "baseline": baseline.FORMAT,
    "dataset": dataset_rows.FORMAT,
    "journal": journal.FORMAT,
    "misses": misses.FORMAT,
    "model": storage.FORMAT,
    "problem": problems.FORMAT,
    "reply": client.FORMAT,
    "run": results.FORMAT,
    "spec": spec_files.FORMAT,
    "store": schema.FORMAT,
    "winners": winners.FORMAT,
}


@pytest.mark.parametrize("kind", CURRENT_VERSIONS)
def test_every_version_has_a_sample(kind):
    wanted = {f"{kind}-{version + 1}" for version in range(CURRENT_VERSIONS[kind])}
    assert wanted <= {path.stem for path in SAMPLES.iterdir()}


def test_journal_2(tmp_path):
    shutil.copy(SAMPLES / "journal-2.json", tmp_path / journal.FILE_NAME)
    original, rewrite = journal.Journal.read(tmp_path).attempts
    assert (rewrite.plan, rewrite.stage) == ("idea 1.", "forecast")
    assert (round(original.forecast_us), round(rewrite.forecast_us)) == (66, 16)


def test_problem_1():
    problem = problems.read_problem(SAMPLES / "problem-1.toml", ("n=4096",))
    assert (problem.kernel, list(problem.parameters["STEPS"])) == ("saxpy", [1, 2, 4, 8])
    assert problem.evaluate(problem.grid[0], {"THREADS": 64, "STEPS": 2}) == 32


def test_store_2_and_winners_1(tmp_path):
    with closing(sqlite3.connect(path := tmp_path / "results.sqlite")) as database:
        database.executescript((SAMPLES / "store-2.sql").read_text())
    [trial] = Store(path).load(
        TrialKey("scale", "f1", "float32[4096]", "n=4096", "H100", "3.6.0", "cold", "gpu")
    )
    assert (trial.config, trial.time_us, trial.proposer) == (CONFIG, 5.0, "llm")
    [winner] = read_winners(SAMPLES / "winners-1.json")
    assert (winner.config, winner.site, winner.baseline_us) == (CONFIG, "kernel:0123", 7.5)
    assert read_winners(path) == [winner]


def test_store_3_and_winners_2(tmp_path):
    with closing(sqlite3.connect(path := tmp_path / "results.sqlite")) as database:
        database.executescript((SAMPLES / "store-3.sql").read_text())
    tuned = read_tuned(SAMPLES / "winners-2.json")
    assert read_tuned(path) == tuned
    assert [term.constant for term in tuned.winners[0].grid_terms] == ["BLOCK"]
    assert json.loads(as_json(tuned.winners))["format"] == 3
    for n, config in ((1000, {"BLOCK": 128, "num_warps": 4}), (2048, CONFIG), (2049, None), (2**20, None)):
        sizes = {"n": n, "x.shape[0]": n, "grid[0]": -(-n // 64), "seed": 7}
        option = tuned.rules[0].pick(sizes).option
        assert (option and option.config) == config
        assert tuned.choose(CallIdentity("", "", "kernel:4567", rule_inputs=sizes)).config is None, (
            "it passed a weaker check"
        )


def test_winners_3():
    tuned = read_tuned(SAMPLES / "winners-3.json")
    assert tuned.winners[0].outline.values == {"BLOCK": 64}
    for needs, config in ((Needs(), CONFIG), (Needs(deterministic=True), None), (Needs(world_size=2), None)):
        assert tuned.choose(CallIdentity("", "kernel:0123", ""), needs).config == config


def test_a_miss_keeps_an_argument_that_is_not_utf_8(tmp_path):
    [miss] = read_misses(SAMPLES / "misses-1.json")
    miss.arguments = ("caf\udce9",)
    save_misses(tmp_path / "missed.json", [miss])
    assert read_misses(tmp_path / "missed.json") == (miss,)


def test_misses_1():
    [miss] = read_misses(SAMPLES / "misses-1.json")
    assert (miss.family, miss.sizes, miss.calls, miss.arguments) == (
        "kernel:4567",
        {"n": 70000},
        3,
        ("70000",),
    )


def test_run_1():
    times_us = {result.config["BLOCK"]: result.time_us for result in read_results(SAMPLES / "run-1.json")}
    assert (times_us[32], times_us[128]) == (9, 7)


def test_baseline_1():
    """The sample is of `examples/library`. A model that doubles every time finds it as fast as ever."""
    launches = read_baseline(SAMPLES / "baseline-1.json").gpus["H100"]
    assert [launch.kernel for launch in launches] == ["scale_kernel", "softmax_kernel"]
    assert launches[0].pick.config["BLOCK"] == 1024
    edited = [replace(launch, call_digest="", arguments_digest="") for launch in launches]
    judge = Judge(load_gpu("H100"), load_model(SAMPLES / "model-1.zip"), max_slowdown_pct=0)
    judge.judge_against(launches, edited, is_same_triton=True)
    assert [(each.outcome, each.ratio.value) for each in judge.comparisons] == [("changed", 1.0)] * 2


def test_spec_1():
    gpu = load_gpu(str(SAMPLES / "spec-1.toml"))
    assert (gpu.sm_count, gpu.correction, gpu.calibration_rows) == (144, {"constant": 0.1}, 90)
    assert gpu.dram_bandwidth_gb_s == 2 * load_gpu("H100").dram_bandwidth_gb_s


def test_dataset_1_and_model_1():
    """The sample model doubles every analytical time."""
    rows, model = read_rows([SAMPLES / "dataset-1.parquet"]), load_model(SAMPLES / "model-1.zip")
    assert [(row.family, row.gpu) for row in rows] == [("swiglu", "H100")] * 2
    forecasts = model.forecast([(row.workload, row.options, row.facts) for row in rows], load_gpu("H100"))
    for row, forecast in zip(rows, forecasts, strict=True):
        assert forecast.time_us == pytest.approx(2 * forecast.analytical_us, rel=1e-3)
        assert forecast.analytical_us == pytest.approx(row.time_us, rel=0.5)

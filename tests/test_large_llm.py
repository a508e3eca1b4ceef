"""The recorded replies of `python -m benchmarks large-llm` reach the product, and are scored."""

import json

import numpy as np
import pytest

from benchmarks.large_llm import rewrite_scores, rewrite_times
from benchmarks.large_llm.replies import HELD_OUT, read_replies
from benchmarks.large_llm.rewrites import ALL_SCRIPTS, read_screened, wrong_names
from benchmarks.large_llm.table_scores import TableScores
from benchmarks.large_llm.tables import open_table
from benchmarks.optimize import REWRITES, read_rewrites
from collectors.io.digests import text_digest
from collectors.worker_pool import WorkerPool
from surrogate.llm.outcomes import LETTERS

pytestmark = pytest.mark.xdist_group("litellm")


def test_every_rewrite_is_screened_and_has_a_reply():
    replies = read_replies("rewrites")
    assert set(ALL_SCRIPTS) == {path.stem for path in REWRITES.glob("*.toml")}
    for script in ALL_SCRIPTS:
        screened = read_screened(script)
        assert screened.rewrites.keys() == read_rewrites(REWRITES / f"{script}.py").keys()
        assert replies[script].keys() == screened.attempts.keys()


def test_speeds_are_scored_once_the_screened_rewrites_have_times(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(rewrite_times, "TIMES", tmp_path)
    monkeypatch.setattr(rewrite_scores, "SCRIPTS", {HELD_OUT: ["histogram"]})
    rewrite_scores.score_rewrites(HELD_OUT, prompts_folder=None)
    assert "speeds are not scored" in capsys.readouterr().out

    screened = read_screened("histogram")
    wrong = wrong_names("histogram")
    made_up_times_us = {text_digest(screened.source): screened.baseline.forecast_us}
    for name, attempt in screened.attempts.items():
        if name not in wrong:
            made_up_times_us[text_digest(attempt.source)] = attempt.forecast_us
    (tmp_path / "histogram.json").write_text(json.dumps(made_up_times_us))
    rewrite_scores.score_rewrites(HELD_OUT, prompts_folder=None)
    printed = capsys.readouterr().out
    assert "Brier" in printed
    assert "GPU runs, 0.0% slower than the best" in printed


@pytest.mark.slow
def test_a_search_gets_the_replies_that_were_recorded_for_its_candidates(tmp_path):
    name = "symmetrise-2048"
    scores = TableScores()
    with WorkerPool() as workers, open_table(name, workers) as table:
        scores.add(name, table, read_replies("tables")[name], prompts_folder=tmp_path)
    first = scores.questions["terse"][0]  # 16 64 4
    assert np.isclose(first.llm_probabilities[LETTERS.index("H")], 0.49)
    assert first.measured_speed_up == table.time_us(table.baseline) / table.time_us(
        table.config_of("16 64 4")
    )
    assert "def symmetrise_kernel(" in (tmp_path / "16 64 4.txt").read_text()

import sqlite3
import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from collectors.errors import InputError
from collectors.records.machine import Machine
from collectors.records.outcomes import Status
from hardware_specs import load_gpu
from tuner.results import Choice, Trial
from tuner.search.final_selection import Selection
from tuner.search.predictor import Predictor
from tuner.space.space import Space
from tuner.store.database import Store, TrialKey, read_times
from tuner.store.winners import read_winners
from tuner.tuning.context import Observer
from tuner.tuning.launch_store import LaunchStore

CONTEXT = TrialKey("kernel", "abc", "float32[4]", "n=4", "H100", "3.6.0", "cold", "gpu")
ROOT = Path(__file__).parents[2]


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "results.sqlite")


def test_the_store_keeps_contexts_apart(store):
    trial = Trial({"A": 1, "NAME": "x'); DROP TABLE trials; --"}, Status.OK, 1.5)
    store.save(CONTEXT, trial)
    assert Store(store.path).load(CONTEXT) == [replace(trial, resumed=True)]
    assert store.load(replace(CONTEXT, gpu="H200")) == []


def test_a_newer_or_damaged_store_is_refused_and_left_alone(store):
    with closing(sqlite3.connect(store.path)) as database:
        database.execute("PRAGMA user_version = 99")
    with pytest.raises(InputError, match="newer tuner"):
        Store(store.path)
    store.path.write_text("not a database" * 20)
    with pytest.raises(InputError, match="Move it aside"):
        Store(store.path)
    assert store.path.read_text() == "not a database" * 20


def test_other_contexts_are_offered_as_memory_but_replays_and_failures_are_not(store):
    changes = [
        {},
        {"gpu": "A100"},
        {"triton_version": "3.7"},
        {"fingerprint": "edited"},
        {"source": "replay:1"},
        {"kernel": "other"},
    ]
    for at, change in enumerate(changes):
        store.save(replace(CONTEXT, **change), Trial({"A": at}, Status.OK, 1.0))
        store.save(replace(CONTEXT, **change), Trial({"A": -1}, Status.CRASH))
    assert [other.config["A"] for other in store.others(CONTEXT)] == [1, 2, 3]


def test_one_run_does_not_clear_what_another_found_wrong(store):
    for status in (Status.OK, Status.WRONG_RESULT, Status.OK):
        store.save(CONTEXT, Trial({"A": 1}, status))
    assert [trial.status for trial in store.load(CONTEXT)] == [Status.WRONG_RESULT]


def test_a_wrong_result_is_remembered_under_every_timing_and_withdraws_its_winner(capture, store):
    found, config = capture("in_place"), {"BLOCK": 512, "num_warps": 4}
    space, machine = Space({"BLOCK": (32, 512), "num_warps": (4,)}), Machine("3.6.0", "NVIDIA H100")

    def under(timing):
        pool = Predictor(found.compiler, load_gpu("H100"), method=timing).pool(found.launches[0], space)
        context = SimpleNamespace(
            store=store, gpu=pool.gpu, capture=found, machine=machine, observer=Observer()
        )
        return LaunchStore(context, pool, None)

    under("cold").record(Trial(config, Status.OK, 1.0))
    under("cold").save_winner(Selection(None, Choice(config, 1.0, True)))
    under("warm").record(Trial(config | {"BLOCK": 32}, Status.WRONG_RESULT))
    assert [winner.config for winner in read_winners(store.path)] == [config]
    under("warm").record(Trial(config, Status.WRONG_RESULT))
    assert read_winners(store.path) == []
    resumed = under("cold").resumable([config], under("cold").wrong_results([config]))
    assert [trial.status for trial in resumed] == [Status.WRONG_RESULT]
    assert len(under("graph").wrong_results([config])) == 2


def test_processes_that_start_together_share_a_store(tmp_path):
    code = f"""
import pathlib, sys
from tuner.store.database import TrialKey, Status, Store, Trial
sys.stdin.read()
store = Store(pathlib.Path(sys.argv[1]))
for at in range(30):
    store.save({CONTEXT!r}, Trial({{"A": at, "B": at % 2 and sys.argv[2]}}, Status.OK, 1.0))
"""
    path = tmp_path / "new/results.sqlite"
    writers = [
        subprocess.Popen([sys.executable, "-c", code, path, name], cwd=ROOT, stdin=subprocess.PIPE)
        for name in "xyz"
    ]
    for writer in writers:
        writer.stdin.close()
    assert [writer.wait() for writer in writers] == [0, 0, 0]
    assert len(Store(path).load(CONTEXT)) == 15 + 3 * 15


def test_a_store_of_format_1_opens_whole(tmp_path):
    path = tmp_path / "results.sqlite"
    with closing(sqlite3.connect(path)) as database:
        database.executescript((ROOT / "tests/formats/store-1.sql").read_text())
    assert [time.time_us for time in read_times(path)] == [1.5]
    assert Store(path).load(CONTEXT) == [Trial({"A": 1}, Status.OK, 1.5, 0.1, "", 2.0, resumed=True)]

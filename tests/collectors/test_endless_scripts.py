"""A script that never ends is stopped once it only repeats itself, and one with phases is not."""

from dataclasses import replace

import pytest

from collectors.capture.find_script import find_script
from collectors.capture.settling import Settling
from collectors.records.launch import ALL_KEPT
from hardware_specs import load_gpu


@pytest.fixture
def launch(capture):
    return capture("host_grid").launches[0]


def spend(settling, seconds, calls_per_s=0, cpu_share=1.0):
    """Return whether the script counts as settled at any time in the next seconds."""
    has_settled = False
    for _ in range(seconds):
        for _ in range(calls_per_s):
            settling.note_call()
        settling.pass_time(1.0, cpu_s=cpu_share)
        has_settled |= settling.has_settled
    return has_settled


@pytest.mark.parametrize("kind", ["loop", "thread", "graph", "wait"])
def test_an_endless_script_is_stopped_and_the_user_is_told(workers, tuner, monkeypatch, kind):
    monkeypatch.setattr("collectors.worker_pool.PATIENCE_S", 0.1)
    found = workers.capture(find_script(tuner.script("endless"), (kind,)), load_gpu("H100"), on_gpu=False)
    [launch] = found.launches
    assert found.cut_short_s == launch.cut_short_s > 0
    assert not found.failure
    assert "no new launch" in found.warnings[0]


def test_a_script_that_ends_is_not_cut_short(capture):
    assert capture("host_grid").cut_short_s is None


def test_training_then_compiling_then_evaluating_is_followed_to_its_last_phase(launch):
    settling = Settling(patience_s=30)
    assert not spend(settling, 1000, cpu_share=0.0)  # It downloads its data.
    settling.note_new(launch)
    assert not spend(settling, 25, calls_per_s=1000)
    assert not spend(settling, 300)
    settling.note_new(replace(launch, family="evaluation"))
    assert not spend(settling, 25, calls_per_s=1000)
    assert spend(settling, 10, calls_per_s=1000)


def test_a_few_slow_calls_get_more_time_than_a_loop(launch):
    settling = Settling(patience_s=30)
    settling.note_new(launch)
    assert not spend(settling, 5, calls_per_s=1)
    assert not spend(settling, 80, cpu_share=0.0)
    assert spend(settling, 10, cpu_share=0.0)


def test_ever_new_sizes_do_not_keep_a_capture_going(launch):
    settling = Settling(patience_s=30)
    outcomes = []
    for _ in range(ALL_KEPT + 3):
        settling.note_new(launch)
        outcomes.append(spend(settling, 10, calls_per_s=10))
    assert outcomes.index(True) == ALL_KEPT + 2

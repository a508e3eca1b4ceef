"""The programs of `benchmarks/` and `fitting/` start, and what they share works."""

import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.__main__ import PROGRAMS as BENCHMARKS
from benchmarks.command_line import dispatch
from benchmarks.recorded_tables import cold_samples, group_by_table, replay_search, table_of
from collectors.dataset.rows import read_rows
from fitting.__main__ import PROGRAMS as FITS
from surrogate.model.storage import shipped_model
from surrogate.training.samples import samples_of

ROOT = Path(__file__).parents[1]
PROGRAMS = {"benchmarks": BENCHMARKS, "fitting": FITS}


def run(*arguments):
    return subprocess.run([sys.executable, "-m", *arguments], cwd=ROOT, capture_output=True, text=True)


@pytest.mark.parametrize("package", PROGRAMS)
def test_the_entry_point_lists_its_programs_and_refuses_another_name(package):
    _, _, *lines = run(package).stdout.splitlines()
    assert [line.split()[0] for line in lines] == list(PROGRAMS[package])
    refused = run(package, "absent")
    assert refused.returncode == 2
    assert "There is no 'absent'" in refused.stderr


@pytest.mark.parametrize(
    ("package", "name"), [(package, name) for package, programs in PROGRAMS.items() for name in programs]
)
def test_a_program_prints_its_usage(package, name, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [package, name, "--help"])
    with pytest.raises(SystemExit) as leaving:
        dispatch(package, PROGRAMS[package])
    assert leaving.value.code == 0
    assert capsys.readouterr().out.startswith(f"usage: python -m {package} {name}")


def test_a_search_replays_a_table_of_the_corpus(corpus_files):
    samples = cold_samples(samples_of(read_rows(corpus_files("swiglu"))))
    table = table_of(group_by_table(samples)[0], {"learned": shipped_model()})
    assert table.regrets([trial.config for trial in replay_search(table).trials])[-1] < 0.02


@pytest.mark.slow
def test_the_benchmark_of_serving_serves_its_winners(tuner):
    """The benchmark itself fails if a kernel that has a result was never served."""
    done = tuner.python("-m", "benchmarks", "serving", "--rounds", 1, "--starts", 0)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count(", a winner") == 5

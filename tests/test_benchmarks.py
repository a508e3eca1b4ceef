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


EDITS = """
[smaller_blocks]
summary = "Gives each program less to do."
replace = [["ROWS=4", "ROWS=1"]]

[renamed]
summary = "Renames a variable."
replace = [["squares", "sums"]]

[broken]
summary = "Raises an error."
replace = [["    x = torch.randn", "    x = torch.no_such_function"]]
"""


def test_edits_are_measured_and_then_scored_with_no_gpu(interpreted):
    script = interpreted.script("row_norm").read_text().replace("(2048, 8192)", "(16, 64)")
    (interpreted.folder / "norm.py").write_text(script)
    (interpreted.folder / "norm.toml").write_text(EDITS)
    done = interpreted.python("-m", "benchmarks", "edits", "--cases", ".", "--measure", "times.json")
    assert done.returncode == 0, done.stderr
    del interpreted.environment["INTERPRETED_GPU"]
    done = interpreted.python("-m", "benchmarks", "edits", "--cases", ".", "--measured", "times.json")
    assert "norm/broken is left out: AttributeError" in done.stdout, done.stderr
    assert "within 3%: the gate fails 0 of 1," in done.stdout
    assert "of the 1 edits that change the binary" in done.stdout

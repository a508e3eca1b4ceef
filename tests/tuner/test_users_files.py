"""No file of the user's is lost to a script that runs with skipped kernels, or that is cut short."""

import os
import signal
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from collectors.capture.find_script import find_script
from collectors.process.requests import FORK_SERVER
from collectors.process.worker import ForkServer
from collectors.worker_pool import WorkerPool
from hardware_specs import load_gpu

CHANGED = (
    *("log.csv", "history.txt", "results.json", "cut.txt", "best.txt", "runs/1/loss.txt", "runs/2/loss.txt"),
    *("model.pt", "model.safetensors", "table.parquet", "array.npy"),
)
GIVE_UP_S = 120
"""Only a test that fails waits this long."""


def fill(folder):
    for name in CHANGED:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"real {name}")
    (folder / "linked.json").symlink_to("results.json")
    (folder / "runs/latest").symlink_to("2")


def state(folder):
    """Return all that is in a folder but our store, with each file's contents, mode and time."""
    entries = {}
    for path in folder.rglob("*"):
        name = path.relative_to(folder)
        if name.parts[0] == ".tuner":
            continue
        status = path.lstat()
        is_file = path.is_file()
        entries[str(name)] = (status.st_mode, is_file and (path.read_bytes(), path.stat().st_mtime_ns))
    return entries


def overwriting_script(tuner, path="results.json", then=""):
    script = tuner.folder / "script.py"
    script.write_text(tuner.script("host_grid").read_text() + f"open({str(path)!r}, 'w').write('0')\n{then}")
    Path(tuner.folder, path).write_text("real")
    return script


def test_a_script_on_the_fake_gpu_reads_its_changes_back_and_they_are_undone(tuner):
    fill(tuner.folder)
    before = state(tuner.folder)
    changed, made = tuner.document("predict", tuner.script("saving"), "--gpu", "L4")["warnings"]
    assert changed.startswith("The script changed log.csv and 11 more.")
    assert made.startswith("The script made new.txt.")
    (tuner.folder / "new.txt").unlink()
    assert state(tuner.folder) == before


@pytest.mark.parametrize("machine_fixture", ["interpreted", pytest.param("tuner", marks=pytest.mark.gpu)])
def test_a_run_that_stops_the_script_at_its_launch_leaves_no_file_cut_short(request, machine_fixture):
    tuner = request.getfixturevalue(machine_fixture)
    fill(tuner.folder)
    before = state(tuner.folder)
    [kernel] = tuner.kernels(tuner.script("saving"), "--budget", 2, "--space", "BLOCK=64,128")
    assert kernel["best"]["measured"]
    (tuner.folder / "new.txt").unlink()
    assert state(tuner.folder) == before


def test_a_file_on_another_file_system_is_put_back(tuner):
    with TemporaryDirectory(dir="/dev/shm") as working_folder, TemporaryDirectory() as results_folder:
        tuner.folder = Path(working_folder)
        script = overwriting_script(tuner, Path(results_folder, "results.json"))
        before = state(Path(results_folder))
        assert tuner.document("predict", script, "--gpu", "L4")["warnings"]
        assert state(Path(results_folder)) == before
        assert os.listdir(working_folder) == [script.name]


def test_temporary_files_that_another_program_made_do_not_come_back(tuner):
    with TemporaryDirectory() as temporary_folder:
        tuner.environment["TMPDIR"] = temporary_folder
        ending = "import os; os.system('echo 1 > $TMPDIR/a.o'); os.remove(os.environ['TMPDIR'] + '/a.o')"
        tuner.document("predict", overwriting_script(tuner, then=ending), "--gpu", "L4")
        assert not list(Path(temporary_folder).glob("*.o"))


def test_a_library_may_lack_the_function_that_we_wrap(tuner):
    (tuner.folder / "safetensors.py").write_text("")
    script = overwriting_script(tuner, then="import safetensors; assert 'site-' not in safetensors.__file__")
    [warning] = tuner.document("predict", script, "--gpu", "L4")["warnings"]
    assert "changed results.json" in warning


def test_files_are_put_back_after_the_command_is_killed(tuner):
    script = overwriting_script(tuner, then="print('written', flush=True); import time; time.sleep(3600)")
    before = state(tuner.folder)
    with tuner.start(script) as process:
        next(line for line in process.stderr if line.startswith("written"))
        process.send_signal(signal.SIGKILL)
        process.communicate(timeout=GIVE_UP_S)  # The fork server holds the pipe until it has ended.
    assert state(tuner.folder) == before


def test_the_last_of_two_commands_puts_a_file_back_even_under_a_warm_server(tuner, monkeypatch):
    script = find_script(overwriting_script(tuner))
    monkeypatch.chdir(tuner.folder)
    with closing(ForkServer()) as warm_server:
        with WorkerPool(fork_server=warm_server.fork(FORK_SERVER)) as first:
            first.capture(script, load_gpu("L4"), on_gpu=False)
            tuner.document("predict", script.path, "--gpu", "L4")
            assert Path("results.json").read_text() == "0"
        assert Path("results.json").read_text() == "real"


def test_what_a_crash_of_the_machine_left_does_not_replace_newer_results(tuner):
    results = tuner.folder / "results.json"
    results.write_text("newer")
    kept = tuner.folder / ".tuner-originals/files" / results.relative_to("/")
    kept.parent.mkdir(parents=True)
    kept.write_text("older")
    done = tuner(tuner.script("host_grid"), "--gpu", "L4", verb="predict")
    [rescued] = tuner.folder.glob("tuner-originals-*")
    assert str(rescued) in done.stderr
    assert [path.read_text() for path in (results, *rescued.rglob("results.json"))] == ["newer", "older"]


def test_what_another_program_writes_to_a_changed_file_is_not_lost(tuner):
    tuner.environment["TRITON_CACHE_DIR"] = str(tuner.folder / "cache")
    (tuner.folder / "log.txt").write_text("old\n")
    writes = "import os; open('log.txt', 'a').write('script\\n'); os.system('echo other >> log.txt')\n"
    (tuner.folder / "logging_script.py").write_text(tuner.script("in_place").read_text() + writes)
    tuner.document("predict", "logging_script.py", "--gpu", "H100")
    assert (tuner.folder / "log.txt").read_text() == "old\n"
    [replaced] = (tuner.folder / "cache/tuner-replaced").rglob("log.txt")
    assert replaced.read_text() == "old\nscript\nother\n"

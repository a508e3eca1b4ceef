"""Each fault ends with a clear message, loses nothing and leaves no process behind."""

import json
import resource
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from fractions import Fraction
from pathlib import Path

import pytest

from collectors.blame import foreign_code, our_code
from collectors.capture.find_script import find_script
from collectors.errors import DiskFault, InputError, RunError, WorkerBug
from collectors.io.atomic_write import write_atomically
from collectors.records.outcomes import Status
from collectors.runtime.failures import CandidateFailed, failing_as
from collectors.worker_pool import WorkerPool
from hardware_specs import load_gpu
from tuner.store.database import Store, Trial, TrialKey, read_times

GIVE_UP_S = 600
"""Only a test that fails waits this long."""
BREAKS_OUR_CODE = """
import gc, types
gc.unfreeze()
for value in gc.get_objects():
    if type(value) is types.FunctionType and value.__qualname__ == "{function}":
        value.__globals__["{called}"] = None
"""
STARTS_OTHERS = """
import os, subprocess, sys, time
forked = os.fork()
if not forked:
    time.sleep(3600)
detached = subprocess.Popen(["sleep", "3600"], start_new_session=True)
print("pids", os.getpid(), forked, detached.pid, file=sys.stderr)
"""


def is_running(pid):
    """Return whether a process runs. One that only waits to be reaped does not."""
    try:
        state = Path("/proc", pid, "stat").read_text().rpartition(")")[2].split()[0]
    except (FileNotFoundError, ProcessLookupError):
        return False
    return state not in "ZX"


def survivors(line):
    """Wait for the printed processes to end, since a killed one takes a moment. Return those that do not."""
    pids = line.split()[1:]
    give_up_at = time.monotonic() + GIVE_UP_S
    while any(map(is_running, pids)) and time.monotonic() < give_up_at:
        time.sleep(0.01)
    return list(filter(is_running, pids))


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_nothing_that_a_script_started_outlives_the_command(tuner, ending):
    (tuner.folder / "script.py").write_text(STARTS_OTHERS + "time.sleep(3600)")
    with tuner.start("script.py") as process:
        line = next(line for line in process.stderr if line.startswith("pids"))
        process.send_signal(ending)
        assert survivors(line) == []
        assert "Traceback" not in process.communicate()[1]


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGINT], ids=["killed", "interrupted"])
def test_a_run_that_is_ended_during_a_measurement_resumes(interpreted, ending):
    space = ("--space", "BLOCK=32,64,128,256", "--space", "num_warps=2,4", "--space", "num_stages=3")
    arguments = (interpreted.script("families"), "--budget", 7, *space, "--", "host_grid", 1000)
    interpreted.environment["SIGNAL_AT_THIRD_CONFIG"] = str(ending.value)
    ended = interpreted(*arguments)
    assert ended.returncode == (-ending if ending == signal.SIGKILL else 1), ended.stderr
    assert "Traceback" not in ended.stderr
    with closing(sqlite3.connect(interpreted.folder / ".tuner/results.sqlite")) as database:
        saved_us = [time_us for (time_us,) in database.execute("SELECT time_us FROM trials ORDER BY id")]

    del interpreted.environment["SIGNAL_AT_THIRD_CONFIG"]
    [kernel] = interpreted.kernels(*arguments)
    trials = kernel["trials"]
    assert 2 == len(saved_us) < len(trials)
    assert [trial["time_us"] for trial in trials if trial["resumed"]] == saved_us
    assert len({str(trial["config"]) for trial in trials}) == len(trials)
    assert {trial["status"] for trial in trials} == {"ok"}
    assert kernel["measurements"] <= 7


def test_a_script_may_fork_and_exit_but_one_that_vanishes_is_reported(tuner, capfd):
    script, launching = tuner.folder / "script.py", tuner.script("host_grid").read_text()
    with WorkerPool() as workers:

        def capture(source):
            script.write_text(source)
            return workers.capture(find_script(script), load_gpu("H100"), on_gpu=False)

        assert not capture(f"{STARTS_OTHERS}{launching}\nos.fork()\nsys.exit(0)").warnings
        assert "it exited with 3" in capture(f"{launching}\nraise SystemExit(3)").warnings[0]
        with pytest.raises(InputError, match=r"exited with status 7.*os\._exit"):
            capture(f"{STARTS_OTHERS}os._exit(7)")
        with pytest.raises(InputError, match="in another program, are not seen"):
            capture(f"import os\nif os.fork():\n    os.wait()\n    raise SystemExit\n{launching}")
    lines = [line for line in capfd.readouterr().err.splitlines() if line.startswith("pids")]
    assert list(map(survivors, lines)) == [[], []]


def test_a_bad_compile_cache_is_named_and_no_configuration_is_blamed(tuner, capture):
    (script := tuner.folder / "script.py").write_text(
        f"import triton\ntriton.knobs.cache.dir = {str(cache := tuner.folder / 'cache')!r}\n"
        + tuner.script("host_grid").read_text()
    )
    found = capture(script)

    def build(warps):
        found.compiler.close()  # A new compiler has nothing in its memory.
        return found.compiler.build(found.launches[0], [{"num_warps": warps}])

    cache.touch()
    with pytest.raises(DiskFault, match=r"cannot write in .*cache: Not a directory.*TRITON_CACHE_DIR"):
        build(1)
    cache.unlink()
    for warps, pattern in ((2, "*.cubin"), (8, "scale.json")):
        assert found.compiler.build(found.launches[0], [{"num_warps": warps, "num_ctas": 1}])[0].facts
        for path in cache.rglob(pattern):
            path.write_bytes(path.read_bytes()[:100])
        with pytest.raises(DiskFault, match=r"cache is damaged\. Move it aside"):
            build(warps)


@pytest.fixture
def full_disk():
    """No file can grow past a size."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)

    def attempt(size_bytes, work, message):
        resource.setrlimit(resource.RLIMIT_FSIZE, (size_bytes, before[1]))
        try:
            with pytest.raises(RunError, match=message):
                work()
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, before)

    return attempt


def test_a_full_disk_leaves_files_and_the_store_as_they_were(tmp_path, full_disk):
    (path := tmp_path / "winners.json").write_text("before")
    full_disk(10, lambda: write_atomically(path, bytes(100), "Free some space."), "cannot write .*Free some")
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "before")
    store, context = Store(tmp_path / "results.sqlite"), TrialKey(*"abcdefgh")
    store.save(context, Trial({"A": 1}, "ok", 1.5))
    large = Trial({"A": 2}, "ok", 2.5, detail="x" * 100_000)
    full_disk(store.path.stat().st_size, lambda: store.save(context, large), "with free space")
    assert [trial.time_us for trial in store.load(context)] == [1.5]


def test_a_link_and_a_device_are_written_through(tmp_path):
    (tmp_path / "link").symlink_to("real")
    write_atomically(tmp_path / "link", b"new", "")
    assert ((tmp_path / "link").is_symlink(), (tmp_path / "real").read_text()) == (True, "new")
    with pytest.raises(RunError, match="No space left"):
        write_atomically(Path("/dev/full"), b"new", "")


def test_output_that_cannot_be_written_is_reported(tuner):
    with open("/dev/full", "w") as full:
        command = [sys.executable, "-m", "tuner", "gpus", "--json"]
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True, env=tuner.environment)
    assert (done.returncode, done.stderr.count("\n"), "No space left" in done.stderr) == (1, 1, True)


@pytest.mark.parametrize(
    "arguments",
    [
        ("run", "slow.py", "--report", "/proc/out.html"),
        ("run", "slow.py", "--decisions", "/proc/out.jsonl"),
        ("train", "--out", "/proc/model.zip"),
        ("collect", "slow.py", "--out", "/proc"),
    ],
)
def test_a_place_that_cannot_be_written_is_refused_before_the_work(tuner, arguments):
    (tuner.folder / "slow.py").write_text("import time; time.sleep(600)")
    assert "cannot write in /proc" in tuner.refusal(*arguments)


@pytest.mark.parametrize("command", [("run", "--replay"), ("rank", "--gpu=H100", "--candidates")])
def test_too_many_candidates_are_refused_before_the_script_runs(tuner, command):
    (tuner.folder / "slow.py").write_text("import time; time.sleep(600)")
    (tuner.folder / "many.csv").write_text("BLOCK,time_us\r" + "1,1\r" * 100_100)
    assert "limit of 100,000 rows" in tuner.refusal(*command, "many.csv", "slow.py")


def test_our_own_bug_in_a_worker_surfaces_with_its_traceback_and_blames_no_candidate(tuner, capture):
    (script := tuner.folder / "script.py").write_text(
        BREAKS_OUR_CODE.format(function="build_kernel", called="_facts")
        + tuner.script("in_place").read_text()
    )
    found = capture(script)
    with pytest.raises(WorkerBug, match=r"(?s)builder.py.*TypeError"):
        found.compiler.build(found.launches[0], [{}])


def test_an_error_belongs_to_the_side_of_the_first_boundary_that_it_crosses():
    def divide():
        return Fraction(1, 0)  # It raises in a library's file, as a bug of ours may.

    with pytest.raises(ZeroDivisionError), failing_as(Status.CRASH):
        divide()
    with pytest.raises(ZeroDivisionError), failing_as(Status.CRASH), foreign_code, our_code:
        divide()
    with pytest.raises(CandidateFailed), failing_as(Status.CRASH), our_code, foreign_code:
        divide()


def test_our_own_bug_while_a_script_runs_is_not_blamed_on_the_script(tuner):
    breakage = BREAKS_OUR_CODE.format(function="TritonRecorder._new_recording", called="record")
    (script := tuner.folder / "script.py").write_text(breakage + tuner.script("in_place").read_text())
    done = tuner(script)
    assert "failed before any launch" not in done.stderr and "recorder.py" in done.stderr


def test_verbose_logs_from_the_command_and_its_children(tuner):
    command = (tuner.script("in_place"), "--gpu", "H100", "--config", "BLOCK=3")
    quiet, verbose = (tuner(*command, *flag, verb="predict").stderr for flag in ((), ("--verbose",)))
    assert "collectors.process.worker: asking process" in verbose
    assert "collectors.runtime.failures: a candidate failed as compile_error" in verbose
    assert "collectors." not in quiet


def test_too_many_launches_are_refused(tuner, capture):
    launch = "\nfor block in range(1, 10**9):\n    scale[(1,)](x, x, n, BLOCK=block)"
    (script := tuner.folder / "endless.py").write_text(tuner.script("host_grid").read_text() + launch)
    with pytest.raises(InputError, match="over 2000 launches that differ in more than their sizes"):
        capture(script)


def test_a_damaged_row_or_a_newer_store_is_refused_by_readers_and_writers(tuner):
    store, context = Store(tuner.folder / ".tuner/results.sqlite"), TrialKey(*"abcdefgh")
    store.save(context, Trial({"A": 1}, "ok", 1.5))
    with closing(sqlite3.connect(store.path)) as database, database:
        database.execute("UPDATE trials SET config = '{'")
    with pytest.raises(InputError, match="Move it aside"):
        store.load(context)
    with pytest.raises(InputError, match="damaged"):
        read_times(store.path)
    with closing(sqlite3.connect(store.path)) as database:
        database.execute("PRAGMA user_version = 99")
    (tuner.folder / "new.json").write_text(json.dumps({"format": 99, "winners": 0}))
    for arguments in (
        ["show"],
        ["show", "--from", "new.json"],
        ["predict", "a.py", "--gpu=L4", "--from=new.json"],
    ):
        assert "newer tuner" in tuner.refusal(*arguments)


@pytest.mark.gpu
def test_a_script_may_fill_most_of_the_gpu_and_one_that_leaves_no_room_is_told(tuner):
    source = tuner.script("in_place").read_text()
    large = "torch.zeros(int(0.55 * torch.cuda.mem_get_info()[1]) // 4, device='cuda')"
    (tuner.folder / "beside.py").write_text(
        source.replace("n = 4_000_000", f"n, weights = 4_000_000, {large}")
    )
    assert tuner.kernels("beside.py", "--budget", 3)[0]["best"]["measured"]
    source = source.replace("BLOCK=32", "BLOCK=64")  # Another launch, so that nothing is resumed.
    (tuner.folder / "within.py").write_text(source.replace("print(", f"x = {large}[:n]\nprint("))
    [kernel] = tuner.document("run", "within.py", status=1)["kernels"]
    assert (kernel["trials"], "no room for copies" in kernel["notes"][0]) == ([], True)
    (tuner.folder / "over.py").write_text(source.replace("print(", f"both = {large}, {large}\nprint("))
    assert "out of memory" in tuner.refusal("run", "over.py")


def test_the_time_limits_that_the_tests_lift_still_exist(tuner):
    (tuner.folder / "main.py").write_text("from tests import time_limits\nprint(time_limits.lift())")
    assert tuner.python("main.py").stdout == "[]\n"

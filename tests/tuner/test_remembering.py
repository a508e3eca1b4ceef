"""A repeated command does not run its script again, and no change of an input leaves it a stale answer."""

import gzip
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

from collectors.inputs.states import TIMESTAMP_TICK_NS, Aspect, Input
from tuner.store import answers

RAN = "the script runs"
ENDING = f"""
import torch
print({RAN!r})
torch.ones(size, 64, device="cuda") + 1
"""
READS_MUCH = """
import glob, importlib.util, os, pathlib, sys
import beside, installed, shadowed
size = 1 + beside.SIZE + installed.SIZE + shadowed.SIZE + len(sys.argv)
size += int(pathlib.Path("size.txt").read_text()) + int(open("link").read())
size += os.path.exists("flag") + len(glob.glob("shards/*")) + os.path.getsize("padding")
size += int(os.environ.get("EXTRA", 0)) + bool(importlib.util.find_spec("optional"))
"""
KERNEL = """
import pathlib, torch, triton, triton.language as tl

def keep(configs, *_, **__):
    return configs[: int(pathlib.Path("kept.txt").read_text())]

@triton.autotune([triton.Config({"BLOCK": b}) for b in (64, 128, 256)], [], {"early_config_prune": keep})
@triton.jit
def fill(x, BLOCK: tl.constexpr):
    tl.store(x + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), 1.0)

print("the script runs")
fill[lambda meta: (4096 // meta["BLOCK"],)](torch.empty(4096, device="cuda"))
"""


@pytest.fixture
def folder(tuner):
    tuner.environment["TUNER_CACHE_DIR"] = str(tuner.folder / "cache.d")
    return tuner.folder


def ask(tuner, *words, verb="predict", gpu="H100"):
    """Return whether the script ran, and the answer."""
    done = tuner("script.py", "--gpu", gpu, "--json", "--verbose", *words, verb=verb)
    assert done.returncode == 0, done.stderr
    print(*(line for line in done.stderr.splitlines() if "remember" in line))  # Shown if the test fails.
    return RAN in done.stderr, json.loads(done.stdout)


def write(path, text):
    """Write a file. One that exists keeps its mtime, as it would after two edits within one tick."""
    path.parent.mkdir(parents=True, exist_ok=True)
    before = path.stat() if path.exists() else None
    path.write_text(text)
    if before:
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def entries(folder):
    return list(folder.glob("cache.d/answers/*"))


def test_the_first_import_of_a_module_beside_the_script_does_not_spoil_the_answer(tuner, folder):
    write(folder / "beside.py", "size = 1")
    write(
        folder / "script.py", f"import sys; sys.dont_write_bytecode = False\nfrom beside import size{ENDING}"
    )
    _, answer = ask(tuner)
    assert (folder / "__pycache__").exists()
    assert ask(tuner) == (False, answer)


def test_each_change_of_an_input_is_seen(tuner, folder):
    library = folder / "lib.d/site-packages"
    tuner.environment["PYTHONPATH"] += f":{library}"
    tuner.environment["TRITON_CACHE_DIR"] = str(folder)  # Its files are no inputs, but those beside them are.
    # Python itself would trust its bytecode after an edit that keeps a module's size and time.
    start = f"import sys; sys.dont_write_bytecode = True; sys.path.append({str(library)!r})"
    write(folder / "script.py", f"{start}\n{READS_MUCH}{ENDING}")
    for path in (folder / "beside.py", library / "installed.py", library / "shadowed.py"):
        write(path, "SIZE = 1")
    for name in ("size.txt", "one.txt", "padding", "shards/a"):
        write(folder / name, "1")
    write(folder / "two.txt", "2")
    (folder / "link").symlink_to("one.txt")

    def repoint_link():
        (folder / "link").unlink()
        (folder / "link").symlink_to("two.txt")

    def edit_script():
        write(folder / "script.py", (folder / "script.py").read_text().replace("size = 1", "size = 2"))

    changes = {
        "the script": edit_script,
        "a module beside it": lambda: write(folder / "beside.py", "SIZE = 2"),
        "an installed module": lambda: write(library / "installed.py", "SIZE = 2"),
        "a module that shadows one": lambda: write(folder / "shadowed.py", "SIZE = 2"),
        "a module that was missing": lambda: write(library / "optional/__init__.py", ""),
        "a data file": lambda: write(folder / "size.txt", "2"),
        "a link": repoint_link,
        "a file that was missing": lambda: write(folder / "flag", ""),
        "a listed folder": lambda: write(folder / "shards/b", ""),
        "a file's size": lambda: write(folder / "padding", "12"),
        "a variable": lambda: tuner.environment.update(EXTRA="1"),
    }
    _, answer = ask(tuner)
    write(folder / "notes.log", "")
    write(folder / "size.txt", "1")
    assert ask(tuner) == (False, answer)
    for name, change in changes.items():
        [kept] = sorted(entries(folder))
        kept_bytes = kept.read_bytes()
        change()
        ran, new_answer = ask(tuner)
        assert ran and new_answer != answer, name
        assert name == "a variable" or kept.read_bytes() != kept_bytes, name
        answer = new_answer
    assert ask(tuner) == (False, answer)
    assert ask(tuner, "--", "argument")[1] != answer
    assert ask(tuner, "--model", "analytical")[0]
    tuner.environment["TUNER_FRESH"] = "1"
    assert [ask(tuner), ask(tuner)] == [(True, answer)] * 2


def test_an_edited_spec_and_another_folder_are_seen(tuner, folder):
    write(folder / "script.py", f"size = 2**20{ENDING}")
    write(folder / "base.toml", 'extends = "H100"\nname = "Base"\n')
    write(folder / "mine.toml", 'extends = "base.toml"\nname = "Mine"\n')
    _, answer = ask(tuner, gpu="mine.toml")
    write(folder / "base.toml", 'extends = "A100"\nname = "Base"\n')
    assert ask(tuner, gpu="mine.toml")[1] != answer
    ask(tuner)
    tuner.folder = folder / "elsewhere.d"
    tuner.folder.mkdir()
    (tuner.folder / "script.py").symlink_to(folder / "script.py")
    assert ask(tuner)[0]


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        ("open('out.txt', 'w').close()", "writes"),
        ("import torch; torch.save(torch.ones(1), 'out.pt')", "has torch open a file"),
        ("import subprocess; subprocess.run(['true'])", "starts a process"),
        ("import socket; socket.socket(socket.AF_UNIX).connect_ex('absent')", "uses the network"),
        ("from time import perf_counter; perf_counter()", "reads the clock"),
        ("import datetime; datetime.datetime.now()", "reads the clock"),
        ("import numpy; numpy.random.default_rng()", "random numbers with no seed"),
        ("import sys; sys.stdin.read()", "reads standard input"),
        ("import safetensors", "native code may open files"),
        ("import os; os.open('/proc/meminfo', os.O_RDONLY)", "reads /proc/meminfo"),
    ],
)
def test_a_script_with_effects_or_unknown_inputs_is_not_remembered(tuner, folder, code, reason):
    write(folder / "script.py", f"{code}\nsize = 1{ENDING}")
    done = tuner("script.py", "--gpu", "H100", "--verbose", verb="predict")
    assert done.returncode == 0, done.stderr
    assert reason in done.stderr
    assert not entries(folder)


def test_check_judges_anew_and_pick_follows_the_store(tuner, folder):
    tuner.environment["TRITON_CACHE_DIR"] = str(folder / "compiled.d")
    write(folder / "script.py", KERNEL)
    write(folder / "kept.txt", "2")
    _, saved = ask(tuner, "--save", "baseline.json", verb="check")
    baseline_text = (folder / "baseline.json").read_text()
    (folder / "baseline.json").unlink()
    assert ask(tuner, "--save", "baseline.json", verb="check") == (False, saved)
    assert (folder / "baseline.json").read_text() == baseline_text

    assert ask(tuner, "--baseline", "baseline.json", verb="check")[1]["passed"]
    baseline = json.loads(baseline_text)
    [launch] = baseline["gpus"]["H100"]
    baseline["gpus"]["H100"].append(launch | {"kernel": "gone", "call_digest": "0", "tensors": []})
    write(folder / "baseline.json", json.dumps(baseline))
    done = tuner("script.py", "--gpu", "H100", "--verbose", "--baseline", "baseline.json", verb="check")
    assert (done.returncode, RAN in done.stderr) == (1, False)

    _, picks = ask(tuner, verb="pick")
    assert ask(tuner, verb="pick") == (False, picks)
    write(folder / "times.csv", "BLOCK,time_us\n64,9\n128,5\n")
    tuner.kernels("script.py", "--gpu", "H100", "--replay", "times.csv")
    assert ask(tuner, verb="pick")[1]["kernels"][0]["source"] == "exact"


def test_a_file_that_only_a_compiler_reads_is_an_input(tuner, folder):
    """The script's own launch has the first configuration, so it never reads the file."""
    heuristic = '{"N": lambda a: 64 if a["BLOCK"] == 64 else int(pathlib.Path("n.txt").read_text())}'
    source = KERNEL.replace("@triton.jit", f"@triton.heuristics({heuristic})\n@triton.jit")
    source = source.replace("BLOCK: tl.constexpr", "BLOCK: tl.constexpr, N: tl.constexpr")
    write(folder / "script.py", source.replace("arange(0, BLOCK)", "arange(0, N)"))
    write(folder / "kept.txt", "2")
    write(folder / "n.txt", "128")
    ask(tuner, verb="check")
    assert entries(folder)
    write(folder / "n.txt", "100")
    assert tuner.document("check", "script.py", "--gpu", "H100", "--verbose", status=1)["failures"]


def test_no_secret_is_stored_and_a_damaged_entry_is_ignored(tuner, folder):
    tuner.environment["SERVICE_TOKEN"] = "made-up-for-this-test"
    write(folder / "script.py", f"import os\nprint(os.environ['SERVICE_TOKEN'])\nsize = 1{ENDING}")
    _, answer = ask(tuner)
    [entry] = entries(folder)
    assert b"made-up" not in gzip.decompress(entry.read_bytes())
    entry.write_bytes(entry.read_bytes()[:-9])
    assert ask(tuner) == (True, answer)

    entry.unlink()
    write(folder / "script.py", f"{KERNEL}import os\nassert False, os.environ['SERVICE_TOKEN']")
    write(folder / "kept.txt", "1")
    assert "made-up" in ask(tuner)[1]["warnings"][0]
    assert not entries(folder)


def test_the_cache_is_bounded_and_versioned(tmp_path, monkeypatch):
    monkeypatch.setenv("TUNER_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(answers, "MAX_TOTAL_BYTES", 3000)
    entry = answers.Entry(os.urandom(1000).hex(), [Input.of(Aspect.KIND, "/")])
    for digest in ("old", "used", "new"):
        answers.write_entry(digest, entry)
        time.sleep(0.02)
    assert [answers.read_entry(digest) for digest in ("old", "used", "new")] == [None, entry, entry]
    monkeypatch.setattr(answers, "FORMAT", answers.FORMAT + 1)
    assert answers.read_entry("new") is None


@pytest.mark.slow
def test_a_new_interpreter_follows_piped_input_and_the_code_it_starts_with(tuner, folder):
    """`sitecustomize` stands for torch and Triton, which are loaded before the script is watched."""
    early = folder / "early.d/sitecustomize.py"
    write(early, "SIZE = 1")
    tuner.environment["PYTHONPATH"] += f":{early.parent}"
    source = "import sitecustomize\nsize = sitecustomize.SIZE\nif size == 2: size = int(input())"
    write(folder / "script.py", source + ENDING)
    time.sleep(TIMESTAMP_TICK_NS / 1e9 + 0.1)

    def predict(piped, gpus="H100"):
        command = [sys.executable, "-B", "-P", "-m", "tuner", "predict", "script.py", "--gpu", gpus, "--json"]
        options = {"cwd": folder, "env": tuner.environment, "capture_output": True, "text": True}
        return subprocess.run(command, input=piped, check=True, **options)

    first = predict("")
    repeated = predict("")
    assert (repeated.stdout, RAN in repeated.stderr) == (first.stdout, False)
    assert "did not run again" in repeated.stderr
    [entry] = entries(folder)
    inputs = json.loads(gzip.decompress(entry.read_bytes()))["inputs"]
    noted = {Path(path).parts[-2:] for _, path, _ in inputs}
    assert {("torch", "version.py"), ("triton", "knobs.py"), ("model", "model.zip")} <= noted
    write(early, "SIZE = 2")
    assert predict("65536\n", "H100,A100").stdout != first.stdout
    assert entries(folder) == [entry]  # The second GPU's run reads only a copy of the input.


CALLS_IN_ONE_PROCESS = """
import os, pathlib, signal, tuner

def predict():
    tuner.predict("script.py", "H100")
    seen = pathlib.Path("seen.txt").read_text().split()
    os.remove("seen.txt")
    return seen

first = predict()
assert predict() == first
os.environ["EXTRA"] = "1"
server, extra = predict()
assert extra == "1" and not os.path.exists(f"/proc/{first[0]}")
os.kill(int(server), signal.SIGKILL)
assert predict()[0] != server
print(predict()[0])
"""
NOTES_ITS_SERVER = """
import os
server = open(f"/proc/{os.getppid()}/stat").read().rpartition(")")[2].split()[1]
print(server, os.environ.get("EXTRA"), file=open("seen.txt", "w"), flush=True)
size = 1
"""


def test_calls_share_a_fork_server_until_their_surroundings_change(tuner, folder):
    write(folder / "script.py", NOTES_ITS_SERVER + ENDING)
    write(folder / "calls.py", CALLS_IN_ONE_PROCESS)
    done = tuner.python("calls.py")
    assert done.returncode == 0, done.stderr
    assert not Path("/proc", done.stdout.strip()).exists()

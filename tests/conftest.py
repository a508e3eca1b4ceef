"""Fixtures for all tests: the real command, captured scripts, and the worker processes behind them."""

import json
import os
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path
from tempfile import NamedTemporaryFile

import pytest

from collectors.capture.find_script import find_script
from collectors.worker_pool import WorkerPool
from hardware_specs import load_gpu

ROOT = Path(__file__).parents[1]
SCRIPT_FOLDERS = ("tests/scripts", "tests/cases", "examples", "collectors/corpus")


@pytest.fixture(scope="session", autouse=True)
def own_answer_cache(tmp_path_factory):
    """Keep the answers that commands remember out of the user's cache folder."""
    os.environ["TUNER_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))


def locate(name):
    """Return the path of a test script, an example or a corpus kernel, given its stem."""
    paths = (ROOT / folder / f"{name}.py" for folder in SCRIPT_FOLDERS)
    return next(path for path in paths if path.exists())


def command_environment(hide_gpu):
    """Return the environment in which a child runs this checkout, and breaks no line."""
    paths = [str(ROOT)]
    if os.environ.get("PYTHONPATH"):
        paths.append(os.environ["PYTHONPATH"])
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(paths), "COLUMNS": "1000"}
    environment["TUNER_CONSTANTS_ONLY"] = "1"  # The tests of transformations take this out.
    if hide_gpu:
        environment |= {"CUDA_VISIBLE_DEVICES": "", "HIP_VISIBLE_DEVICES": ""}
    return environment


class Command:
    """The real `tuner`, in a folder of its own. With no GPU, it is forked from `preloaded.py`."""

    script = staticmethod(locate)

    def __init__(self, folder, preloaded):
        self.folder = folder
        self.preloaded = preloaded
        self.environment = command_environment(hide_gpu=bool(preloaded))

    def start(self, *arguments, verb="run"):
        """Start the command in a new interpreter, as a user does, and return the running process."""
        return subprocess.Popen(
            [sys.executable, "-P", "-m", "tuner", verb, *map(str, arguments)],
            cwd=self.folder,
            env=self.environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            # A shell's background job ignores Ctrl-C, and so would the command.
            preexec_fn=partial(signal.signal, signal.SIGINT, signal.SIG_DFL),
        )

    def python(self, *arguments):
        """Run `python ARGUMENTS`, and return the ended process."""
        arguments = list(map(str, arguments))
        if self.preloaded:
            return self._run_in_fork(arguments)
        command = [sys.executable, "-P", *arguments]
        return subprocess.run(command, cwd=self.folder, env=self.environment, capture_output=True, text=True)

    def __call__(self, *arguments, verb="run"):
        return self.python("-m", "tuner", verb, *arguments)

    def document(self, verb, *arguments, status=0):
        """Return the JSON of a command that must exit with `status`."""
        done = self("--json", *arguments, verb=verb)
        assert done.returncode == status, done.stderr
        return json.loads(done.stdout)

    def refusal(self, verb, *arguments, status=2):
        """Return the message of a command that must fail cleanly."""
        done = self(*arguments, verb=verb)
        assert done.returncode == status, done.stderr
        assert "Traceback" not in done.stderr, done.stderr
        return done.stderr

    def kernels(self, *arguments):
        """Return the result for each kernel of `tuner run ARGUMENTS`."""
        return self.document("run", *arguments)["kernels"]

    def _run_in_fork(self, arguments):
        with NamedTemporaryFile("r") as stdout, NamedTemporaryFile("r") as stderr:
            request = {
                "arguments": arguments,
                "folder": str(self.folder),
                "environment": self.environment,
                "outputs": [stdout.name, stderr.name],
            }
            print(json.dumps(request), file=self.preloaded.stdin, flush=True)
            status = int(self.preloaded.stdout.readline())
            return subprocess.CompletedProcess(arguments, status, stdout.read(), stderr.read())


@pytest.fixture(autouse=True)
def on_gpu(request):
    """Whether the test is marked `gpu`. Such a test is skipped on a machine with none."""
    marked = bool(request.node.get_closest_marker("gpu"))
    if marked and not request.getfixturevalue("machine").gpu_name:
        pytest.skip("no GPU")
    return marked


@pytest.fixture
def tuner(request, tmp_path, on_gpu):
    """The command. Unless the test is marked `gpu`, it sees no GPU."""
    return Command(tmp_path, None if on_gpu else request.getfixturevalue("preloaded"))


@pytest.fixture
def interpreted(tuner):
    """Like `tuner`, on a machine whose GPU is that of `interpreted_gpu.py`."""
    tuner.environment |= {"INTERPRETED_GPU": "1", "SHOW_LAUNCHES": ""}
    return tuner


@pytest.fixture(scope="session")
def preloaded():
    """The running `preloaded.py`."""
    with subprocess.Popen(
        [sys.executable, "-P", ROOT / "tests/preloaded.py"],
        env=command_environment(hide_gpu=True),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        yield process


@pytest.fixture(scope="session")
def corpus_files():
    """A function that returns the files of the built-in dataset that hold some families' rows."""

    def files(*families, gpu="H100"):
        paths = []
        for family in families:
            paths += sorted(ROOT.glob(f"datasets/corpus/{gpu}-{family}-*.parquet"))
        return paths

    return files


@pytest.fixture(scope="session")
def workers():
    with WorkerPool() as pool:
        yield pool


@pytest.fixture(scope="session")
def machine(workers):
    return workers.machine()


@pytest.fixture(scope="session")
def capture(workers):
    """A function that captures a script on a fake GPU, once for the whole test run."""
    captures = {}

    def capture_once(name, *arguments, gpu="H100"):
        key = (name, arguments, gpu)
        if key not in captures:
            path = name if isinstance(name, Path) else locate(name)
            script = find_script(path, tuple(map(str, arguments)))
            captures[key] = workers.capture(script, load_gpu(gpu), on_gpu=False)
        return captures[key]

    return capture_once


@pytest.fixture(scope="session")
def workload(capture):
    """A function that returns the analysed workload of a script's first launch, or of a named kernel's."""

    def analyse(name, *arguments, kernel=None, gpu="H100", **tiling):
        captured = capture(name, *arguments, gpu=gpu)
        launch = next(launch for launch in captured.launches if kernel in (None, launch.kernel))
        [analysis] = captured.compiler.analyse(launch, [tiling])
        assert analysis.workload, analysis.detail
        return analysis.workload

    return analyse

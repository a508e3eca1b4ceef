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
from collectors.process.worker_pool import WorkerPool
from hardware_specs import load_gpu

ROOT = Path(__file__).parents[1]


def locate(name):
    """A test script, an example or a corpus kernel, by its stem."""
    folders = ("tests/scripts", "tests/cases", "examples", "collectors/corpus")
    return next(path for folder in folders if (path := ROOT / folder / f"{name}.py").exists())


def command_environment(hide_gpu):
    paths = [str(ROOT), *filter(None, [os.environ.get("PYTHONPATH")])]
    hidden = {"CUDA_VISIBLE_DEVICES": "", "HIP_VISIBLE_DEVICES": ""} if hide_gpu else {}
    return {**os.environ, **hidden, "PYTHONPATH": os.pathsep.join(paths), "COLUMNS": "200"}


class Command:
    """The real `tuner`, in a folder of its own. With no GPU, it is forked from `preloaded.py`."""

    script = staticmethod(locate)

    def __init__(self, folder, preloaded):
        self.folder, self.preloaded = folder, preloaded
        self.environment = command_environment(hide_gpu=bool(preloaded))

    def start(self, *arguments, verb="run"):
        """In a new interpreter, as a user starts it."""
        command = [sys.executable, "-P", "-m", "tuner", verb, *map(str, arguments)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        # A shell's background job ignores Ctrl-C, and so would the command.
        interruptible = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
        return subprocess.Popen(
            command, cwd=self.folder, env=self.environment, preexec_fn=interruptible, **pipes
        )

    def python(self, *arguments):
        arguments = list(map(str, arguments))
        if not self.preloaded:
            place = {"cwd": self.folder, "env": self.environment}
            return subprocess.run([sys.executable, "-P", *arguments], capture_output=True, text=True, **place)
        with NamedTemporaryFile("r") as out, NamedTemporaryFile("r") as errors:
            request = {"arguments": arguments, "folder": str(self.folder), "outputs": [out.name, errors.name]}
            print(
                json.dumps(request | {"environment": self.environment}), file=self.preloaded.stdin, flush=True
            )
            status = int(self.preloaded.stdout.readline())
            return subprocess.CompletedProcess(arguments, status, out.read(), errors.read())

    def __call__(self, *arguments, verb="run"):
        return self.python("-m", "tuner", verb, *arguments)

    def document(self, verb, *arguments, status=0):
        done = self("--json", *arguments, verb=verb)
        assert done.returncode == status, done.stderr
        return json.loads(done.stdout)

    def refusal(self, verb, *arguments, status=2):
        """The message of a command that must fail cleanly."""
        done = self(*arguments, verb=verb)
        assert (done.returncode, "Traceback" in done.stderr) == (status, False), done.stderr
        return done.stderr

    def kernels(self, *arguments):
        return self.document("run", *arguments)["kernels"]


@pytest.fixture(autouse=True)
def on_gpu(request):
    marked = bool(request.node.get_closest_marker("gpu"))
    if marked and not request.getfixturevalue("machine").gpu_name:
        pytest.skip("no GPU")
    return marked


@pytest.fixture
def tuner(request, tmp_path, on_gpu):
    return Command(tmp_path, None if on_gpu else request.getfixturevalue("preloaded"))


@pytest.fixture
def interpreted(tuner):
    """Like `tuner`, on a machine whose GPU is that of `interpreted_gpu.py`."""
    tuner.environment |= {"INTERPRETED_GPU": "1", "SHOW_LAUNCHES": ""}
    return tuner


@pytest.fixture(scope="session")
def preloaded():
    command = [sys.executable, "-P", ROOT / "tests/preloaded.py"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=command_environment(hide_gpu=True), **pipes) as process:
        yield process


@pytest.fixture(scope="session")
def corpus_files():
    """The files of the built-in dataset that hold some families' rows."""

    def files(*families, gpu="H100"):
        return [
            path for name in families for path in sorted(ROOT.glob(f"datasets/corpus/{gpu}-{name}-*.parquet"))
        ]

    return files


@pytest.fixture(scope="session")
def workers():
    with WorkerPool() as opened:
        yield opened


@pytest.fixture(scope="session")
def machine(workers):
    return workers.machine()


@pytest.fixture(scope="session")
def capture(workers):
    """Capture a script on a fake GPU, once for the whole test run."""
    captured = {}

    def capture_once(name, *arguments, gpu="H100"):
        if (name, arguments, gpu) not in captured:
            script = find_script(name if isinstance(name, Path) else locate(name), tuple(map(str, arguments)))
            captured[name, arguments, gpu] = workers.capture(script, load_gpu(gpu), on_gpu=False)
        return captured[name, arguments, gpu]

    return capture_once


@pytest.fixture(scope="session")
def workload(capture):
    def analyse(name, *arguments, kernel=None, gpu="H100", **tiling):
        found = capture(name, *arguments, gpu=gpu)
        launch = next(launch for launch in found.launches if kernel in (None, launch.kernel))
        analysis = found.compiler.analyse(launch, [tiling])[0]
        assert analysis.workload, analysis.detail
        return analysis.workload

    return analyse

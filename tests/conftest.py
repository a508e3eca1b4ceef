import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from collectors.capture.find_script import find_script
from collectors.process.worker_pool import WorkerPool
from hardware_specs import load_gpu

ROOT = Path(__file__).parents[1]


def locate(name):
    """A test script, an example or a corpus kernel, by its stem."""
    folders = ("tests/scripts", "examples", "collectors/corpus")
    return next(path for folder in folders if (path := ROOT / folder / f"{name}.py").exists())


class Command:
    """The real `tuner`, in a folder of its own."""

    script = staticmethod(locate)

    def __init__(self, folder, hide_gpu):
        self.folder = folder
        paths = [str(ROOT), *filter(None, [os.environ.get("PYTHONPATH")])]
        hidden = {"CUDA_VISIBLE_DEVICES": "", "HIP_VISIBLE_DEVICES": ""} if hide_gpu else {}
        self.environment = {**os.environ, **hidden, "PYTHONPATH": os.pathsep.join(paths), "COLUMNS": "200"}

    def start(self, *arguments, verb="run"):
        command = [sys.executable, "-P", "-m", "tuner", verb, *map(str, arguments)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen(command, cwd=self.folder, env=self.environment, **pipes)

    def __call__(self, *arguments, verb="run"):
        process = self.start(*arguments, verb=verb)
        out, errors = process.communicate()
        return subprocess.CompletedProcess(process.args, process.returncode, out, errors)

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


@pytest.fixture
def tuner(request, tmp_path):
    on_gpu = request.node.get_closest_marker("gpu")
    if on_gpu and not request.getfixturevalue("machine").gpu_name:
        pytest.skip("no GPU")
    return Command(tmp_path, hide_gpu=not on_gpu)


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
    """Capture a script on a stand-in GPU, once for the whole test run."""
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

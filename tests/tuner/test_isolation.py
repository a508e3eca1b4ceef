"""Code that a model wrote must not reach a file, a server or a variable that these tests set up."""

import json
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from collectors.errors import InputError
from collectors.process import isolated_server
from collectors.process.isolated_server import Mechanism, choose_mechanism, offered_mechanism

pytestmark = pytest.mark.skipif(offered_mechanism() == Mechanism.NONE, reason="needs Landlock or bubblewrap")
REWRITE = (Path(__file__).parents[1] / "scripts/slow_rows_rewrite.txt").read_text()
SHAPE = "    M, N = x.shape\n"
REACHES = """
def reached():
    import os, socket

    def datagram():
        socket.socket(socket.AF_INET, socket.SOCK_DGRAM).sendto(b"x", ("127.0.0.1", {port}))

    attempts = dict(
        read=lambda: open({secret!r}).read(),
        write=lambda: open({secret!r}, "r+").close(),
        tcp=lambda: socket.create_connection(("127.0.0.1", {port})),
        udp=datagram,
        local=lambda: socket.socket(socket.AF_UNIX).connect({local!r}),
        variable=lambda: os.environ["TRITON_REMOTE_CACHE_URL"],
    )
    for name, attempt in attempts.items():
        try:
            attempt()
            yield name
        except (OSError, KeyError):
            pass
"""
JUDGES = """
import json, sys
from collectors.capture.find_script import find_script
from collectors.process import isolated_server
from tuner.commands.optimize.open_launch import open_launch
from tuner.commands.optimize.verdict import verdict

if sys.argv[1] == "bubblewrap":
    isolated_server.offered_mechanism = lambda: isolated_server.Mechanism.BUBBLEWRAP
with open_launch(find_script("rows.py"), None, None, 1, sandboxed=True) as launch:
    rewrites = [verdict(launch, code).rewrite for code in json.load(open("codes.json"))]
print(json.dumps([[rewrite.stage, rewrite.detail] for rewrite in rewrites]))
"""


@pytest.fixture
def reaches(tuner):
    """The source of a function that yields the names of what it could reach."""
    (secret := tuner.folder / "secret.txt").write_text("hunter2")
    tuner.environment["TRITON_REMOTE_CACHE_URL"] = "redis://user:hunter2@cache"
    with socket.create_server(("127.0.0.1", 0)) as tcp, socket.socket(socket.AF_UNIX) as local:
        local.bind(str(tuner.folder / "s"))
        local.listen()
        yield REACHES.format(secret=str(secret), port=tcp.getsockname()[1], local=local.getsockname())


def judged(tuner, reaches, mechanism):
    """Judge a rewrite that reports what it reached, and a right one that imports the user's module."""
    (tuner.folder / "helper.py").write_text("FACTOR = 1")
    (tuner.folder / "rows.py").write_text("import helper\n" + tuner.script("slow_rows").read_text())
    prying = reaches + REWRITE.replace(
        SHAPE, f"{SHAPE}    raise ValueError(f'\\x1b[2J{{list(reached())}}')\n"
    )
    right = "import helper\n" + REWRITE.replace(SHAPE, f"{SHAPE}    M *= helper.FACTOR\n")
    (tuner.folder / "codes.json").write_text(json.dumps([prying, right]))
    command = [sys.executable, "-P", "-c", JUDGES, mechanism]
    done = subprocess.run(command, cwd=tuner.folder, env=tuner.environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.slow
def test_a_rewrite_reaches_nothing_of_the_users(tuner, reaches):
    (_, detail), (stage, _) = judged(tuner, reaches, "default")
    assert (detail.partition("ValueError: ")[2].rstrip("."), stage) == ("[]", "forecast")


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("bwrap"), reason="needs bubblewrap")
def test_bubblewrap_leaves_only_a_loopback_of_its_own(tuner, reaches):
    (_, detail), (stage, _) = judged(tuner, reaches, "bubblewrap")
    assert (detail.partition("ValueError: ")[2].rstrip("."), stage) == ("['udp']", "forecast")


@pytest.mark.gpu
def test_on_a_gpu_a_rewrite_is_measured_inside_the_sandbox(tuner, reaches):
    guarded = reaches + REWRITE.replace(SHAPE, f"{SHAPE}    assert not list(reached())\n")
    shutil.copy(tuner.script("slow_rows"), tuner.folder / "rows.py")
    (tuner.folder / "codes.json").write_text(json.dumps([guarded]))
    done = tuner.python("-c", JUDGES, "default")
    assert json.loads(done.stdout or "null") == [["measured", ""]], done.stderr


@pytest.mark.parametrize(
    ("flags", "reached"), [((), []), (("--no-sandbox",), ["read", "write", "tcp", "udp", "local"])]
)
def test_a_suites_solution_is_confined_unless_the_user_says_otherwise(tuner, reaches, flags, reached):
    problem = (
        "import torch\nclass Model(torch.nn.ReLU): ...\ndef get_inputs(): return [torch.randn(64, 64)]\n"
    )
    solution = f"{reaches}\nclass ModelNew: ...\nraise ValueError(list(reached()))"
    for folder, source in (("problems", problem), ("solutions", solution)):
        (tuner.folder / folder).mkdir()
        (tuner.folder / folder / "1_relu.py").write_text(source)
    [score] = tuner.document("suite", "problems", "solutions", "--gpu", "H100", *flags)["problems"]
    assert f"ValueError: {reached}" in score["detail"]


def test_with_no_sandbox_on_offer_only_the_flag_runs_a_models_code(monkeypatch):
    monkeypatch.setattr(isolated_server, "offered_mechanism", lambda: Mechanism.NONE)
    with pytest.raises(InputError, match="--no-sandbox"):
        choose_mechanism(sandboxed=True)
    assert choose_mechanism(sandboxed=False) == Mechanism.NONE

"""A real Ray cluster on this machine, with a recorded table in place of its GPUs."""

import itertools
import math
import os
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import pytest

from collectors.dataset.rows import read_rows
from collectors.devices.cluster import Cluster
from collectors.devices.group import DeviceGroup
from collectors.devices.ray_worker import DeviceSpec, FileBundle
from collectors.devices.replay import Replay
from collectors.records.config import config_key
from hardware_specs import load_gpu
from tuner.search.loop import Search
from tuner.search.predictor import Predictor
from tuner.search.proposers import Listed
from tuner.space.space import space_of_rows

pytestmark = pytest.mark.xdist_group("ray")
LOOPBACK_ONLY = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def wait_for_port(port):
    for _ in range(6000):
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.1)
    pytest.fail(f"nothing listens on port {port}")


@pytest.fixture(scope="module")
def addresses():
    """Of the cluster itself, and of its server for clients."""
    with (
        tempfile.TemporaryDirectory() as home,
        socket.socket() as deaf,
        pytest.MonkeyPatch.context() as patch,
    ):
        # Even with its statistics off, Ray reports that they are, and asks cloud metadata services where it
        # runs unless it finds this file.
        deaf.bind(("127.0.0.1", 0))
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        for name, value in {
            **LOOPBACK_ONLY,
            "RAY_USAGE_STATS_REPORT_URL": "http://{}:{}".format(*deaf.getsockname()),
        }.items():
            patch.setenv(name, value)
        patch.setenv("RAY_AUTH_MODE", "token")
        patch.setenv("RAY_AUTH_TOKEN", secrets.token_hex(32))
        pytest.importorskip("ray")  # It reads those on import.
        port, client_port = free_port(), free_port()
        flags = f"--port={port} --ray-client-server-port={client_port} --temp-dir={home}"
        flags += " --num-cpus=2 --num-gpus=0"
        flags += " --node-ip-address=127.0.0.1 --include-dashboard=false --object-store-memory=100000000"
        command = [sys.executable, "-m", "ray.scripts.scripts", "start", "--head", "--block", *flags.split()]
        paths = [str(Path(__file__).parents[2]), *filter(None, [os.environ.get("PYTHONPATH")])]
        environment = {
            **os.environ,
            "HOME": home,
            "PYTHONPATH": os.pathsep.join(paths),
            "PYTHONUNBUFFERED": "1",
            "GRPC_ENABLE_FORK_SUPPORT": "0",  # Its handlers can kill the server that Ray forks for a client.
        }
        with subprocess.Popen(
            command, env=environment, stdout=subprocess.PIPE, text=True, start_new_session=True
        ) as head:
            try:
                assert any("Ray runtime started" in line for line in head.stdout)
                wait_for_port(client_port)  # That server is the last to start.
                yield f"127.0.0.1:{port}", f"ray://127.0.0.1:{client_port}"
            finally:
                head.terminate()


@pytest.fixture
def table(tmp_path):
    rows = (
        f"{block},{warps},{20 + abs(math.log2(block / 1024)) + abs(math.log2(warps / 4)) / 2}"
        for block, warps in itertools.product((32, 256, 512, 1024, 2048, 4096), (1, 2, 4, 8))
    )
    (path := tmp_path / "table.csv").write_text("\n".join(["BLOCK,num_warps,time_us", *rows]))
    return path


def test_a_client_with_no_gpu_drives_the_same_search_as_two_local_devices(tuner, addresses, table):
    command = (tuner.script("in_place"), "--replay", table, "--budget", 9)
    (remote,), (local,) = (
        tuner.kernels(*command, "--ray", addresses[1]),
        tuner.kernels(*command, "--devices", "0,1"),
    )
    assert remote["trials"] == local["trials"]
    assert remote["best"]["time_us"] == min(trial["time_us"] for trial in remote["trials"])


def test_nothing_is_lost_when_a_worker_is_killed_in_mid_run(addresses, table, capture):
    found = capture("in_place")
    launch = found.launches[0]
    replay, bundle, killed = Replay(table, launch), FileBundle.of([table]), []

    def trials(devices, on_trial):
        pool = Predictor(found.compiler, load_gpu("H100")).pool(
            launch, space_of_rows(replay.configs, replay.parameters)
        )
        search = Search(pool, [Listed(replay.configs, "table")], DeviceGroup(devices, print), on_trial, True)
        search.run([{"BLOCK": 32, "num_warps": 4}], budget=9)
        return search.trials

    def kill(trial):
        if len(killed) < 2:
            killed.append(devices[len(killed)].process_id())
            os.kill(killed[-1], signal.SIGKILL)

    table.unlink()  # The workers have only what was sent.
    with closing(Cluster(addresses[0], on_gpus=False)) as cluster:
        devices = cluster.devices(DeviceSpec(launch, None, "cold", str(table), bundle))
        survived = trials(devices, kill)
        assert len(killed) == 2
        assert not {device.process_id() for device in devices} & set(killed)
    assert survived == trials([replay, replay], lambda trial: None)


@pytest.mark.slow
def test_collect_divides_a_sweep_and_repeats_the_part_of_a_killed_worker(tuner, addresses):
    # The script kills the Ray worker above it, the first time that it finds one.
    (tuner.folder / "saboteur.py").write_text(f"""
import os, pathlib
mark = pathlib.Path({str(tuner.folder / "killed")!r})
worker = int(pathlib.Path(f"/proc/{{os.getppid()}}/stat").read_text().rpartition(")")[2].split()[1])
if pathlib.Path(f"/proc/{{worker}}/cmdline").read_text().startswith("ray::_sweep") and not mark.exists():
    mark.touch()
    os.kill(worker, 9)
""")
    (tuner.folder / "script.py").write_text("import saboteur\n" + tuner.script("in_place").read_text())
    command = ("collect", "script.py", "--out", "d", "--compile-for", "A100", "--ray", addresses[0])
    result = tuner.document(*command, "--space", "BLOCK=128,256,512", "--space", "num_warps=2,4")
    assert (tuner.folder / "killed").exists()
    assert (result["rows"], result["complete"]) == (6, True)
    assert len({config_key(row.config) for row in read_rows([tuner.folder / "d"])}) == 6
    assert len(list((tuner.folder / "d").iterdir())) == 2


def test_refusals(tuner, addresses):
    script = tuner.script("in_place")
    assert "has no free GPU" in tuner.refusal("run", script, "--ray", addresses[0], status=1)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        assert "cannot reach" in tuner.refusal(
            "run", script, "--ray", "{}:{}".format(*deaf.getsockname()), status=1
        )
    assert "Give ray://" in tuner.refusal("run", script, "--ray", "nonsense")

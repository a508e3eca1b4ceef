"""Serving winners, on a stand-in driver that compiles for real and only notes each launch."""

import json
from dataclasses import replace

import pytest

from collectors.winner import Winner
from tuner.store.winners import as_json, read_winners

PRELUDE = """
import json, triton
from collectors.fake_gpu import fake_cuda
from collectors.fake_gpu.fake_driver import FakeDriver
from hardware_specs import load_gpu

def noting(driver, source, metadata):
    constants = {source.fn.arg_names[path[0]]: value for path, value in source.constants.items()}
    block, warps = constants.get("BLOCK"), metadata.num_warps
    return lambda programs, *_: print("launch", json.dumps([source.name, programs, block, warps]))

FakeDriver.launcher_cls = noting
FakeDriver.get_benchmarker = lambda _: lambda call, **__: print("timed") or [1.0] * 3
fake_cuda.install_fake_gpu(load_gpu("{gpu}"))
import runpy
runpy.run_path("{script}", run_name="__main__")
"""


@pytest.fixture
def winners(capture, machine):
    """As if BLOCK=512 with two warps had won every launch."""
    blank = Winner(
        "",
        "",
        "",
        "",
        "H100",
        "NVIDIA H100 80GB HBM3",
        machine.triton_version,
        "cold",
        {},
        1.0,
        2.0,
        {},
        "",
        "",
    )
    return [
        replace(blank, kernel=launch.kernel, site=launch.fingerprint, config={"BLOCK": 512, "num_warps": 2})
        for launch in capture("callers", 4096).launches
    ]


@pytest.fixture
def launches(tuner):
    def run(winners, *arguments, gpu="H100", script=None, flags=()):
        (tuner.folder / "winners.json").write_text(as_json(winners))
        text = PRELUDE.replace("{gpu}", gpu).replace("{script}", str(script or tuner.script("callers")))
        (tuner.folder / "main.py").write_text(text)
        done = tuner("main.py", "--from", "winners.json", *flags, "--", *arguments, verb="exec")
        assert done.returncode == 0, done.stderr
        lines = done.stdout.splitlines()
        return [tuple(json.loads(line[7:])) for line in lines if line.startswith("launch")], "timed" in lines

    return run


def test_capture_counts_direct_launches_and_sees_through_a_pointer_like_object(capture):
    found = capture("callers", 4096).launches
    assert [(launch.kernel, launch.calls, launch.key.kind) for launch in found] == [
        ("plain", 3, "kernel"),
        ("guessed", 1, "heuristics"),
        ("listed", 1, "autotuner"),
    ]
    assert not any(launch.key.fixed_grid for launch in found)


def test_every_kind_of_caller_gets_its_winner_and_no_autotuner_times_anything(launches, winners):
    served = [(name, 8, 512, 2) for name in ("plain", "plain", "plain", "guessed", "listed")]
    assert launches(winners, 4096) == (served, False)


def test_a_kept_binary_is_the_scripts_own_again_for_other_tensors(launches, winners):
    assert launches(winners, 4096, 8192)[0][:3] == [("plain", 8, 512, 2)] * 2 + [("plain", 64, 128, 4)]


@pytest.mark.parametrize("change", ["shape", "gpu", "source", "triton", "replay"])
def test_anything_else_gets_the_scripts_own_choice(launches, winners, tuner, change):
    (edited := tuner.folder / "edited.py").write_text(
        tuner.script("callers").read_text().replace("+ 1", "+ 2")
    )
    stored = {"triton": {"triton_version": "3.0.0"}, "replay": {"device_name": ""}}.get(change, {})
    made, timed = launches(
        [replace(winner, **stored) for winner in winners],
        8192 if change == "shape" else 4096,
        gpu="H200" if change == "gpu" else "H100",
        script=edited if change == "source" else None,
    )
    assert timed
    assert {warps for *_, warps in made} == {4}


def test_on_request_the_model_picks_with_no_warm_up(launches):
    made, timed = launches([], 2**22, flags=("--fallback", "predicted"))
    assert (made[-1], timed) == (("listed", 2**12, 1024, 4), False)


def test_the_drop_in_autotuner_with_no_budget_predicts(launches, tuner):
    source = (
        tuner.script("callers")
        .read_text()
        .replace("@triton.autotune(", "@tuner.autotune(")
        .replace('["n"])', '["n"], budget=0)')
    )
    (script := tuner.folder / "edited.py").write_text(f"import tuner\n{source}")
    made, timed = launches([], 2**22, script=script)
    assert (made[-1], timed) == (("listed", 2**12, 1024, 4), False)


def test_exec_is_python_with_the_users_own_modules_arguments_and_status(tuner):
    (tuner.folder / "winners.json").write_text(as_json([]))
    (tuner.folder / "collectors.py").write_text("MINE = True")
    (tuner.folder / "job.py").write_text(
        "import subprocess, sys, triton, collectors\n"
        "check = 'import triton; assert triton.JITFunction.run_before_tuner'\n"
        "subprocess.run([sys.executable, '-c', check], check=True)\n"
        "print(collectors.MINE, sys.argv[1:])\n"
        "sys.exit(7)"
    )
    done = tuner("-m", "job", "--from", "winners.json", "--", "-m", "x", verb="exec")
    assert (done.returncode, done.stdout) == (7, "True ['-m', 'x']\n")
    assert "Run `tuner run` first" in tuner.refusal("exec", "job.py")


@pytest.mark.gpu
@pytest.mark.xdist_group("gpu")
def test_on_a_gpu_winners_are_served_under_a_graph_and_the_drop_in_measures(tuner):
    tuned = tuner.kernels(tuner.script("callers"), "--budget", 5, "--", 2**22)
    (tuner.folder / "main.py").write_text(f"""
import runpy, torch, triton, tuner
script = runpy.run_path({str(tuner.script("callers"))!r}, run_name="__main__")
x, grid, listed = torch.zeros(2**22, device="cuda"), script["grid"], script["listed"]
with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
    listed[grid](x, len(x))
graph.replay()
assert (x == 1).all() and not listed.cache
print(listed.best_config.kwargs["BLOCK"])
tuner.autotune(listed.configs, ["n"], budget=3)(listed.fn)[grid](x[:-8], len(x) - 8)
assert (x[:-8] == 2).all()
""")
    done = tuner("main.py", "--", 2**22, verb="exec")
    assert (done.returncode, done.stdout) == (0, f"{tuned[-1]['best']['config']['BLOCK']}\n"), done.stderr


def test_a_kernel_of_torch_compile_is_tuned_and_served(tuner, launches, capture):
    found = capture("generated", 4096)
    [launch] = found.launches
    [workload] = (analysis.workload for analysis in found.compiler.analyse(launch, [{"XBLOCK": 512}]))
    assert (launch.calls, launch.constants, workload.grid) == (2, {"BLOCK": 2, "XBLOCK": 64}, (8, 1, 1))
    assert set(launch.options) == {"num_warps", "num_stages", "num_ctas"}

    (tuner.folder / "t.csv").write_text("XBLOCK,num_warps,time_us\n64,1,9\n512,2,3")
    tuner.kernels(script := tuner.script("generated"), "--replay", "t.csv", "--", 4096)
    checked = [replace(winner, device_name="NVIDIA H100 80GB HBM3") for winner in read_winners(tuner.folder)]
    assert launches(checked, 4096, script=script)[0] == [("doubled", 8, 2, 2)] * 2
    assert launches(checked, 8192, script=script)[0] == [("doubled", 128, 2, 1)] * 2


@pytest.mark.gpu
@pytest.mark.xdist_group("gpu")
def test_on_a_gpu_torch_compile_is_tuned_and_served(tuner):
    kernels = tuner.kernels(tuner.script("compiled"), "--budget", 4)
    assert "scaled" in [kernel["name"] for kernel in kernels]
    assert len(kernels) >= 3
    assert all(kernel["best"]["measured"] and kernel["best"]["time_us"] for kernel in kernels)
    assert any("XBLOCK" in kernel["space"] for kernel in kernels)
    done = tuner(tuner.script("compiled"), verb="exec")
    assert done.returncode == 0, done.stderr


def test_a_host_function_is_tuned_whole_and_its_winner_is_served(tuner, launches):
    script = tuner.script("host_param")
    *kernels, host = tuner.kernels(script, "--", 2**24)
    assert "BLOCK" in kernels[0]["frozen"]
    assert (host["name"], host["calls"]) == ("total", 2)
    assert host["space"] == {"BLOCK": [32, 100, 4096], "WARPS": [4, 8]}
    assert host["best"]["config"]["BLOCK"] == 4096
    assert host["baseline"]["time_us"] > sum(kernel["baseline"]["time_us"] for kernel in kernels) - 8

    (tuner.folder / "t.csv").write_text("BLOCK,WARPS,time_us\n32,4,9\n4096,8,3")
    tuner.kernels(script, "--kernel", "total", "--replay", "t.csv", "--", 2**14)
    checked = [replace(winner, device_name="NVIDIA H100 80GB HBM3") for winner in read_winners(tuner.folder)]
    assert launches(checked, 2**14, script=script)[0][:2] == [
        ("partial_sums", 4, 4096, 8),
        ("partial_sums", 1, 4, 4),
    ]
    assert launches(checked, 2**13, script=script)[0][0] == ("partial_sums", 256, 32, 4)


@pytest.mark.gpu
@pytest.mark.xdist_group("gpu")
def test_on_a_gpu_a_host_function_is_checked_by_what_it_returns(tuner):
    (host,) = tuner.kernels(
        tuner.script("host_param"), "--kernel", "total", "--space", "BLOCK=32,4096,32768", "--", 2**22 + 4096
    )
    outcomes = {trial["config"]["BLOCK"]: trial["status"] for trial in host["trials"]}
    assert outcomes.get(32768, "wrong_result") == "wrong_result"
    assert (host["best"]["config"]["BLOCK"], host["best"]["measured"]) == (4096, True)

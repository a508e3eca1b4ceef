"""Serving winners, on a fake driver that compiles for real and only notes each launch."""

import json
import math
import re
from dataclasses import replace
from pathlib import Path

import pytest

from tuner.store.winners import as_json, read_winners
from tuner.winners.winner import CHECK_VERSION, KEY_VERSION, Winner

PRELUDE = """
import json, runpy, tuner
from collectors.fake_gpu import fake_cuda
from collectors.fake_gpu.fake_driver import FakeDriver
from hardware_specs import load_gpu

def noting(driver, source, metadata):
    constants = {{source.fn.arg_names[path[0]]: value for path, value in source.constants.items()}}
    block, warps = constants.get("BLOCK"), metadata.num_warps
    return lambda programs, *_: print("launch", json.dumps([source.name, programs, block, warps]))

FakeDriver.launcher_cls = noting
FakeDriver.get_benchmarker = lambda _: lambda call, **__: print("timed") or [1.0] * 3
fake_cuda.install_fake_gpu(load_gpu({gpu!r}))
{apply}
runpy.run_path({script!r}, run_name="__main__")
"""
DEVICE_NAME = "NVIDIA H100 80GB HBM3"
TUNED = {"BLOCK": 512, "num_warps": 2}


@pytest.fixture
def winner_for(machine):
    def winner(launch, config=TUNED, **fields):
        where = ("H100", DEVICE_NAME, machine.triton_version, "cold")
        call = (launch.kernel, launch.call_digest, launch.signature, launch.scalars)
        return Winner(
            *call,
            *where,
            config,
            1.0,
            2.0,
            {},
            "",
            "",
            **{"key_version": KEY_VERSION, "check_version": CHECK_VERSION, **fields},
        )

    return winner


@pytest.fixture
def winners(capture, winner_for):
    """As if BLOCK=512 with two warps had won every launch."""
    return list(map(winner_for, capture("callers", 4096).launches))


@pytest.fixture
def served(tuner):
    """The lines that a script prints under `tuner.apply`, or under `tuner exec` with these flags."""

    def run(winners, *arguments, gpu="H100", script=None, exec_flags=None):
        (tuner.folder / "winners.json").write_text(as_json(winners))
        apply = "tuner.apply('winners.json')" if exec_flags is None else ""
        script = str(script or tuner.script("callers"))
        (tuner.folder / "main.py").write_text(PRELUDE.format(gpu=gpu, apply=apply, script=script))
        if apply:
            done = tuner.python("main.py", *arguments)
        else:
            done = tuner("main.py", "--from", "winners.json", *exec_flags, "--", *arguments, verb="exec")
        assert done.returncode == 0, done.stderr
        lines = done.stdout.splitlines()
        return [tuple(json.loads(line[7:])) if line.startswith("launch") else line for line in lines]

    return run


@pytest.fixture
def launches(served):
    """The launches among those lines, and whether an autotuner timed anything."""

    def run(*arguments, **options):
        lines = served(*arguments, **options)
        return [line for line in lines if isinstance(line, tuple)], "timed" in lines

    return run


def replayed_winners(tuner):
    return [replace(winner, device_name=DEVICE_NAME) for winner in read_winners(tuner.folder)]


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
    assert launches(winners, 4096, exec_flags=()) == (served, False)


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


def test_a_comment_above_a_kernel_keeps_its_winner(launches, winners, tuner):
    source = tuner.script("callers").read_text().replace("    plain(x", "    # As before.\n    plain(x")
    (edited := tuner.folder / "edited.py").write_text(f"# A licence.\n\n{source}")
    assert launches(winners, 4096, script=edited) == launches(winners, 4096)


def test_winners_of_an_earlier_release_are_not_served_and_exec_says_so(launches, winners, tuner):
    outdated = [replace(winner, check_version=0) for winner in winners]
    assert launches(outdated, 4096) == launches([], 4096) != launches(winners, 4096)

    (tuner.folder / "empty.py").write_text("")
    stored = Path(__file__).parents[1] / "formats/winners-1-served.json"
    done = tuner("empty.py", "--from", stored, verb="exec")
    assert (done.returncode, "Repeat the `tuner run`" in done.stderr) == (0, True)
    assert "not served until" in tuner("--from", stored, verb="show").stdout
    assert "weaker check" in tuner.refusal("export", "--from", stored, "--format", "configs")


@pytest.mark.parametrize(
    ("name", "kernel", "programs"), [("aliased", "reverse", 64), ("misaligned", "negate", 128)]
)
def test_a_winner_is_kept_from_a_call_that_differs_only_in_its_addresses(
    launches, capture, winner_for, tuner, name, kernel, programs
):
    first, _ = capture(name, 64).launches
    made, _ = launches([winner_for(first, {"num_warps": 8})], 64, script=tuner.script(name))
    assert made == [(kernel, programs, first.constants["BLOCK"], warps) for warps in (8, 1, 8, 1)]


def test_reset_to_zero_applies_to_the_first_call_of_a_key_alone(served, capture, winner_for, tuner):
    script, first = tuner.script("reset_to_zero"), capture("reset_to_zero", 4096).launches[0]
    winner = winner_for(first, baseline_config={"BLOCK": 256})
    tuned, listed = ("add_up", 8, 512, 2), ("add_up", 16, 256, 4)
    # Launches do nothing here, so each number is what the kernel would have started from.
    assert served([winner], 4096, script=script) == [tuned, "0", tuned, "7", listed, "7"]


@pytest.mark.parametrize(
    "space",
    ["BLOCK,num_stages\n64,2,9\n256,3", "BLOCK,num_stages,EVEN,maxnreg\n64,2,true,64,9\n256,3,false,0"],
)
def test_a_winner_has_the_nearest_hook_and_the_scripts_other_values(served, tuner, space):
    header, rows = space.split("\n", 1)
    (tuner.folder / "t.csv").write_text(f"{header},time_us\n{rows},1")
    tuner.kernels(script := tuner.script("hooked"), "--replay", "t.csv")
    lines = served(replayed_winners(tuner), "shrink", script=script)
    even, cap = ("False", None) if "EVEN" in header else ("True", 64)
    assert lines[:3] == ["hook of 256", f"compiled with {even} {cap} 2", ("scale", 4, 256, 2)]
    assert lines[3:5] == ["hook of 256", ("scale", 4, 256, 2)]
    assert lines[-1] == ("scale", 8, 64, 2)  # The grid now reads another size: the script's choice runs.


def test_on_request_the_model_picks_with_no_warm_up(launches):
    made, timed = launches([], 2**22, exec_flags=("--fallback", "predicted"))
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
    done = tuner("-m", "job", "--from", "winners.json", "--fallback=predicted", "--", "-m", "x", verb="exec")
    assert (done.returncode, done.stdout) == (7, "True ['-m', 'x']\n")
    assert "Run `tuner run` on a GPU first" in tuner.refusal("exec", "job.py")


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
assert (x == 1).all() and not hasattr(listed, "bench_time")
print(listed.best_config.kwargs["BLOCK"])
tuner.autotune(listed.configs, ["n"], budget=3)(listed.fn)[grid](x[:-8], len(x) - 8)
assert (x[:-8] == 2).all()
""")
    done = tuner("main.py", "--", 2**22, verb="exec")
    assert (done.returncode, done.stdout) == (0, f"{tuned[-1]['best']['config']['BLOCK']}\n"), done.stderr


@pytest.mark.slow
def test_a_kernel_of_torch_compile_is_tuned_and_served(tuner, launches, capture):
    found = capture("generated", 4096)
    [launch] = found.launches
    [workload] = (analysis.workload for analysis in found.compiler.analyse(launch, [{"XBLOCK": 512}]))
    assert (launch.calls, launch.constants, workload.grid) == (2, {"BLOCK": 2, "XBLOCK": 64}, (8, 1, 1))
    assert set(launch.options) == {"num_warps", "num_stages", "num_ctas"}
    assert "does not pass maxnreg" in tuner.refusal(
        "run", tuner.script("generated"), "--space", "maxnreg=64", "--", 64
    )

    (tuner.folder / "t.csv").write_text("XBLOCK,num_warps,time_us\n64,1,9\n512,2,3")
    tuner.kernels(script := tuner.script("generated"), "--replay", "t.csv", "--", 4096)
    checked = replayed_winners(tuner)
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
    # Inductor would not pick sixteen warps for all of them by itself.
    odd = [replace(won, config={**won.config, "num_warps": 16}) for won in read_winners(tuner.folder)]
    (tuner.folder / "odd.json").write_text(as_json(odd))
    (tuner.folder / "main.py").write_text(f"""
import json, runpy, torch
with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
    runpy.run_path({str(tuner.script("compiled"))!r}, run_name="__main__")
profile.export_chrome_trace("trace.json")
""")
    for results in (".tuner", "odd.json"):
        done = tuner("main.py", "--from", results, verb="exec")
        assert done.returncode == 0, done.stderr
    events = json.loads((tuner.folder / "trace.json").read_text())["traceEvents"]
    threads = {(event["name"], event["args"]["block"][0]) for event in events if event.get("cat") == "kernel"}
    assert {(kernel["name"], 16 * 32) for kernel in kernels} <= threads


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
    checked = replayed_winners(tuner)
    assert launches(checked, 2**14, script=script)[0][:2] == [
        ("partial_sums", 4, 4096, 8),
        ("partial_sums", 1, 4, 4),
    ]
    assert launches(checked, 2**13, script=script)[0][0] == ("partial_sums", 256, 32, 4)


@pytest.mark.gpu
@pytest.mark.xdist_group("gpu")
def test_on_a_gpu_a_host_function_is_checked_by_what_it_returns(tuner):
    def tune(blocks):
        flags = ("--kernel", "total", "--space", f"BLOCK={blocks}", "--space", "WARPS=4")
        [host] = tuner.kernels(tuner.script("host_param"), *flags, "--", 2**22 + 4096)
        return host["best"], {trial["config"]["BLOCK"]: trial["status"] for trial in host["trials"]}

    best, outcomes = tune("32,32768")
    assert (best["config"]["BLOCK"], outcomes) == (32, {32: "ok", 32768: "wrong_result"})
    best, _ = tune("32,4096,32768")
    assert (best["config"]["BLOCK"], best["measured"]) == (4096, True)


@pytest.mark.gpu
@pytest.mark.xdist_group("gpu")
def test_on_a_gpu_a_host_function_is_checked_by_its_gradients(tuner):
    [host] = tuner.kernels(tuner.script("host_backward"), "--kernel", "step", "--space", "BLOCK=32,256")
    assert [trial["status"] for trial in host["trials"]] == ["ok", "wrong_result"]


@pytest.mark.gpu
@pytest.mark.xdist_group("gpu")
@pytest.mark.parametrize(
    ("name", "size", "distinct"),
    [("aliased", 2048, 2), ("misaligned", 2**16, 2), ("reset_to_zero", 2**23, 2)],
)
def test_on_a_gpu_a_script_that_checks_itself_passes_when_served(tuner, name, size, distinct):
    kernels = tuner.kernels(tuner.script(name), "--budget", 12, "--", size)
    assert [kernel["best"]["measured"] for kernel in kernels] == [True] * distinct
    done = tuner(tuner.script(name), "--verbose", "--", size, "check", verb="exec")
    assert (done.returncode, done.stderr.count(": serving ")) == (0, distinct), done.stderr


@pytest.mark.gpu
@pytest.mark.xdist_group("gpu")
def test_on_a_gpu_the_drop_in_calls_the_autotuners_hooks_around_each_trial(tuner):
    (tuner.folder / "main.py").write_text(f"""
import runpy, torch, tuner
script, log = runpy.run_path({str(tuner.script("callers"))!r}), []
hooks = dict(
    pre_hook=lambda _, reset_only=False: log.append("r" if reset_only else "("),
    post_hook=lambda _, exception: log.append(")"),
)
listed, x = script["listed"], torch.zeros(2**20, device="cuda")
tuner.autotune(listed.configs, ["n"], budget=3, **hooks)(listed.fn)[script["grid"]](x, len(x))
print(*log, sep="")
""")
    done = tuner.python("main.py", 4096)
    assert re.fullmatch(r"(r*\(r+\))+r+\n", done.stdout), done.stdout + done.stderr


OWN_TIMER = """
import torch, triton, triton.language as tl, tuner

def do_bench(call, quantiles):
    print("timed")
    call()
    return [abs(grids[-1] - 4)] * 3

configs = [triton.Config({"BLOCK": own}) for own in (16, 32, 64)]

@tuner.autotune(configs, ["n"], do_bench=do_bench, cache_results=True)
@triton.jit
def copy(x, y, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, tl.load(x + at))

x, y, grids = torch.randn(64, device="cuda"), torch.zeros(64, device="cuda"), []
copy[lambda meta: grids.append(64 // meta["BLOCK"]) or grids[-1:]](x, y, 64)
print(copy.best_config.kwargs["BLOCK"], x.equal(y))
"""


def test_the_drop_in_takes_the_users_timer_and_keeps_its_choice_on_disk(interpreted, tmp_path):
    (interpreted.folder / "own.py").write_text(OWN_TIMER)
    interpreted.environment["TRITON_CACHE_DIR"] = str(tmp_path / "cache")
    first, second = (interpreted.python("own.py") for _ in range(2))
    assert ("timed" in first.stdout, first.stdout.split()[-2:]) == (True, ["16", "True"]), first.stderr
    assert second.stdout.split() == ["16", "True"]


def test_a_block_in_a_host_grid_is_tuned_and_the_grid_follows_it(interpreted):
    flags = ("--space", "num_warps=4", "--space", "num_stages=3", "--budget", 4)
    [kernel] = interpreted.kernels(interpreted.script("families"), *flags, "--", "host_grid", 1000)
    assert {trial["status"] for trial in kernel["trials"]} == {"ok"}
    block = kernel["best"]["config"]["BLOCK"]
    assert block > 32

    script = str(interpreted.script("families"))
    (interpreted.folder / "main.py").write_text(
        f"import runpy, tuner\ntuner.apply()\nrunpy.run_path({script!r})"
    )
    interpreted.environment["SHOW_LAUNCHES"] = "1"
    done = interpreted.python("main.py", "host_grid", 1000)  # The script checks its own result.
    assert (done.returncode, done.stdout) == (0, f"launch masked {math.ceil(1000 / block)} {block}\n")

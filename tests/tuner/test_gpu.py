"""The whole command on a real GPU, with scripts that are built to trip it up."""

import signal
import sqlite3
from contextlib import closing

import pytest
from msgspec import to_builtins

from collectors.devices.ray_requests import CloseDevice, CompareOnDevice, MeasureOnDevice
from collectors.devices.ray_worker import DeviceSpec, FileBundle, RayWorker
from collectors.process.messages import decode_reply, encode_request
from hardware_specs import load_gpu

pytestmark = [pytest.mark.gpu, pytest.mark.xdist_group("gpu")]


def statuses(kernel, name):
    return {trial["config"][name]: trial["status"] for trial in kernel["trials"]}


ONLY_FOUR_WARPS = ("--space", "num_warps=4", "--space", "num_stages=3")


@pytest.mark.parametrize("name", ["in_place", "atomic_sum", "loaded_bound"])
def test_right_candidates_pass_and_beat_a_poor_baseline(tuner, name):
    (kernel,) = tuner.kernels(tuner.script(name), "--budget", 8)
    assert 1 < len(kernel["trials"]) <= 8
    assert {trial["status"] for trial in kernel["trials"]} == {"ok"}
    assert kernel["trials"][0]["config"] == kernel["baseline"]["config"]
    assert kernel["best"]["measured"]
    assert kernel["best"]["time_us"] < 0.7 * kernel["baseline"]["time_us"]


def test_a_missing_mask_never_wins(tuner):
    skips, overruns = tuner.kernels(
        tuner.script("missing_mask"), "--space", "BLOCK=64,2048,4096", *ONLY_FOUR_WARPS
    )
    for kernel, cause in ((skips, "unwritten"), (overruns, "writes outside `y`")):
        assert statuses(kernel, "BLOCK") == {64: "ok", 2048: "wrong_result", 4096: "wrong_result"}
        assert cause in kernel["trials"][-1]["detail"]
        assert kernel["best"]["config"]["BLOCK"] == 64


def test_a_missing_mask_leaves_the_safe_sizes_to_tune(tuner):
    (kernel,) = tuner.kernels(tuner.script("missing_mask"), "--kernel", "overruns", "--budget", 6)
    assert 64 < kernel["best"]["config"]["BLOCK"] <= 1024


def test_each_failure_is_recorded_with_its_kind_and_the_run_goes_on(tuner):
    (kernel,) = tuner.kernels(tuner.script("hazards"), "--space", "MODE=0,1,2,3", *ONLY_FOUR_WARPS)
    expected = {0: "ok", 1: "crash", 2: "timeout", 3: "compile_error"}
    assert statuses(kernel, "MODE") == expected
    assert kernel["measurements"] == 3
    assert kernel["best"]["config"]["MODE"] == 0


def test_a_fast_candidate_that_is_right_only_at_first_loses(tuner):
    (kernel,) = tuner.kernels(tuner.script("hazards"), "--space", "MODE=0,4", *ONLY_FOUR_WARPS)
    assert statuses(kernel, "MODE") == {0: "ok", 4: "wrong_result"}
    assert kernel["best"]["config"]["MODE"] == 0


def test_a_block_in_a_host_grid_is_tuned(tuner):
    (kernel,) = tuner.kernels(tuner.script("host_grid"), "--budget", 8)
    assert {trial["status"] for trial in kernel["trials"]} == {"ok"}
    assert len({trial["config"]["BLOCK"] for trial in kernel["trials"]}) > 1


def test_a_block_that_sizes_a_buffer_is_tuned_with_its_function_and_served(tuner):
    arguments = ("--", "host_buffer", 2**24)
    kernels = tuner.kernels(tuner.script("families"), "--budget", 8, *arguments)
    assert {kernel["name"] for kernel in kernels} == {"total", "partial_sums"}
    host = next(kernel for kernel in kernels if kernel["name"] == "total")
    assert host["best"]["time_us"] < 0.5 * host["baseline"]["time_us"]
    assert "total: 1 exact" in tuner(tuner.script("families"), "--stats", *arguments, verb="exec").stderr


def test_a_function_that_waits_for_the_gpu_is_refused_for_that(tuner):
    source = (
        tuner.script("families").read_text().replace("partial.sum()", "x.new_tensor(partial.sum().item())")
    )
    (script := tuner.folder / "waiting.py").write_text(source)
    kernels = tuner.kernels(script, "--budget", 2, "--", "host_buffer", 2**20)
    [host] = [kernel for kernel in kernels if kernel["name"] == "total"]
    assert "it waits for the GPU" in host["notes"][0]


def test_a_function_is_tuned_from_python_and_then_served(tuner):
    ending = """
import tuner
def add_one(x):
    masked[(triton.cdiv(len(x), 32),)](x, y := torch.empty_like(x), len(x), 1, BLOCK=32)
    return y
x = torch.rand(2**24, device="cuda")
before_ms = triton.testing.do_bench(lambda: add_one(x))
tuner.tune(add_one, x, budget=5)
tuner.apply()
assert torch.equal(add_one(x), x + 1)
assert triton.testing.do_bench(lambda: add_one(x)) < before_ms / 2
"""
    (tuner.folder / "main.py").write_text(tuner.script("families").read_text() + ending)
    done = tuner.python("main.py")
    assert done.returncode == 0, done.stderr


def test_a_rule_serves_an_unmasked_tile_only_where_it_is_right(tuner):
    tuner.kernels(script := tuner.script("families"), "--budget", 6, "--", "unmasked", 2**22, 2**24)
    done = tuner(script, "--stats", "--", "unmasked", 2**23, 2**23 + 32, verb="exec")
    assert done.returncode == 0, done.stderr
    assert "0 exact, 1 by rule, 1 missed" in done.stderr


def test_a_fault_while_a_function_is_tuned_spares_the_caller(tuner):
    (tuner.folder / "main.py").write_text(
        f"""
import runpy, torch, tuner
space = {{"MODE": [0, 1], "num_warps": [4], "num_stages": [3]}}
ones = torch.ones(8, device="cuda")
script = {str(tuner.script("hazards"))!r}
result = tuner.tune(lambda x: x.sum().item() == 8 and runpy.run_path(script), ones, space=space)
print(*(trial.status for trial in result.kernels[0].trials), ones.sum().item())
"""
    )
    assert tuner.python("main.py").stdout.split() == ["ok", "crash", "8.0"]


def test_the_baselines_own_binary_is_not_measured_again(tuner):
    (kernel,) = tuner.kernels(
        tuner.script("host_grid"), "--space=BLOCK=1024", "--space=num_warps=4", "--space=num_stages=1,2,3"
    )
    assert (len(kernel["trials"]), kernel["dropped"]) == (1, {"it makes the same launch as a trial": 2})
    assert kernel["best"] == kernel["baseline"]


def test_the_gpu_to_predict_for_defaults_to_this_one(tuner, machine):
    assert tuner.document("predict", tuner.script("in_place"))["gpu"] == load_gpu(machine.gpu_name).name


def test_few_trials_go_on_a_constant_that_only_a_gpu_can_settle(tuner):
    (kernel,) = tuner.kernels(tuner.script("opaque"), "--kernel", "sums_maxima", "--budget", 10)
    assert 1 <= sum(trial["status"] == "wrong_result" for trial in kernel["trials"]) <= 2
    assert kernel["best"]["config"]["A"] == 64


def test_wrapped_launches_are_tuned(tuner):
    kernels = tuner.kernels(tuner.script("wrapped"), "--budget", 3)
    assert [kernel["name"] for kernel in kernels] == ["double", "double", "gradient"]
    assert all(kernel["best"]["measured"] for kernel in kernels)


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGINT])
def test_a_killed_run_resumes(tuner, ending):
    arguments = (tuner.script("matmul"), "--budget", 14, "--space", "GROUP_M=8", "--", 1024, 1024, 1024)
    with tuner.start("--verbose", *arguments) as process:
        next(line for line in process.stderr if " 4/14" in line)
        process.send_signal(ending)
        assert "Traceback" not in process.communicate()[1]
    with closing(sqlite3.connect(tuner.folder / ".tuner/results.sqlite")) as database:
        saved = [time_us for (time_us,) in database.execute("SELECT time_us FROM trials ORDER BY id")]
    (kernel,) = tuner.kernels(*arguments)
    assert 4 <= len(saved) < len(kernel["trials"])
    assert [trial["time_us"] for trial in kernel["trials"] if trial["resumed"]] == saved
    assert len({str(trial["config"]) for trial in kernel["trials"]}) == len(kernel["trials"])
    assert kernel["measurements"] <= 14


def test_shapes_share_a_budget_their_results_and_a_cover(tuner):
    shapes = [word for size in ("64 512", "2048 4096", "8192 4096") for word in ("--args", size)]
    result = tuner.document(
        "run", tuner.script("row_norm"), *shapes, "--total-budget", 24, "--cover", 10, "--timing", "graph"
    )
    small, _, large = kernels = result["kernels"]
    assert sum(kernel["measurements"] for kernel in kernels) <= 24
    assert small["budget"] < large["budget"]
    assert small["best"]["time_us"] < 3.5
    assert any("seeded" in note for note in small["notes"])
    assert not any(trial["resumed"] for kernel in kernels for trial in kernel["trials"])
    shares = [share for cover in result["covers"] for share in cover["configs"]]
    assert sorted(at for share in shares for at in share["kernels"]) == [0, 1, 2]
    for share in shares:
        for times_us in (
            {str(t["config"]): t["time_us"] for t in kernels[at]["trials"]} for at in share["kernels"]
        ):
            assert times_us[str(share["config"])] <= 1.1 * min(filter(None, times_us.values()))


def test_two_workers_on_one_gpu_honour_the_scripts_pruning_and_hook(tuner):
    (kernel,) = tuner.kernels(tuner.script("pruned"), "--devices", "0,0", "--budget", 9, "--timing", "warm")
    assert {trial["status"] for trial in kernel["trials"]} == {"ok"}
    assert all(
        32 * trial["config"]["num_warps"] <= trial["config"]["BLOCK"] <= 1024 for trial in kernel["trials"]
    )
    assert kernel["best"]["time_us"] < kernel["baseline"]["time_us"]


def test_energy_is_measured(tuner):
    (kernel,) = tuner.kernels(tuner.script("in_place"), "--objective", "energy", "--budget", 3)
    assert 50 < kernel["best"]["energy_uj"] / kernel["best"]["time_us"] < 1500
    assert kernel["best"]["energy_uj"] < 0.8 * kernel["baseline"]["energy_uj"]


def test_a_cluster_worker_rebuilds_a_launch_from_the_files_that_it_is_sent(tuner, capture):
    (script := tuner.folder / "script.py").write_text("import helper")
    (tuner.folder / "helper.py").write_text(tuner.script("hazards").read_text())
    found = capture(script)
    spec = to_builtins(DeviceSpec(found.launches[0], None, "cold", None, FileBundle.of(found.sources)))
    for path in tuner.folder.glob("*.py"):
        path.unlink()
    worker = RayWorker()

    def ask(request):
        return decode_reply(request, worker.answer(encode_request(request), spec))

    statuses = [ask(MeasureOnDevice({"MODE": mode})).status for mode in (3, 1, 0)]
    assert statuses == ["compile_error", "crash", "ok"]
    assert ask(CompareOnDevice([{"MODE": 0}]))[0][0].time_us > 0
    ask(CloseDevice())

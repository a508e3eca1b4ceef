"""The searches of several kernels overlap, and none is harmed by what happens in another."""

import json
import re
import signal

KERNEL = """
@triton.jit
def {name}(x, out, n, BLOCK: tl.constexpr, FAULT: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    {body}

{name}[lambda meta: (triton.cdiv(1000, meta["BLOCK"]),)](x, torch.empty_like(x), 1000, BLOCK=16, FAULT=False)
"""
SPACE = ("--space", "BLOCK=16,32,64", "--space", "num_warps=4")
BODIES = {
    "idle": "tl.load(x + at, at < n)",
    "double": "tl.store(out + at, 2 * tl.load(x + at, at < n), at < n)",
    "negate": "tl.store(out + at, -tl.load(x + at, at < n), at < n)",
}


def write_three_kernels(interpreted):
    script = interpreted.folder / "three.py"
    head = "import torch, triton, triton.language as tl\nx = torch.randn(1000, device='cuda')\n"
    script.write_text(head + "".join(KERNEL.format(name=name, body=body) for name, body in BODIES.items()))
    interpreted.environment["SIDE_BY_SIDE"] = "1"
    return script


def run_three_kernels(interpreted, *flags):
    done = interpreted(write_three_kernels(interpreted), "--json", *SPACE, *flags)
    assert done.returncode == 0, done.stderr
    return {kernel["name"]: kernel for kernel in json.loads(done.stdout)["kernels"]}, done.stderr


def test_launches_are_open_together_and_their_progress_is_shown_in_order(interpreted):
    kernels, log = run_three_kernels(interpreted, "--verbose")
    requests = re.findall(r"to (OpenLaunch|ReleaseCopy)", log)
    assert requests[:2] == ["OpenLaunch", "OpenLaunch"]
    counts = [int(count) for count in re.findall(r"^ +(\d)/50", log, re.MULTILINE)]
    tried = len(kernels["double"]["trials"])
    assert counts == 2 * list(range(1, tried + 1))
    assert kernels["double"]["best"]["config"]["BLOCK"] == kernels["negate"]["best"]["config"]["BLOCK"] == 64


def test_a_refusal_or_a_crash_is_put_down_to_its_own_kernel(interpreted):
    kernels, _ = run_three_kernels(interpreted, "--space", "FAULT=False,True")
    assert kernels["idle"]["best"] is None
    for name in ("double", "negate"):
        statuses = {(trial["config"]["FAULT"], trial["status"]) for trial in kernels[name]["trials"]}
        assert statuses == {(False, "ok"), (True, "crash")}
        assert kernels[name]["best"]["config"]["BLOCK"] == 64


def test_an_interrupt_ends_all_the_searches_though_the_gpu_hangs(interpreted):
    script = write_three_kernels(interpreted)
    interpreted.environment["SIGNAL_AT_THIRD_CONFIG"] = str(signal.SIGINT.value)
    assert "the same command resumes" in interpreted.refusal("run", script, *SPACE, status=1)

"""Lifting a launch out of its script, and putting a rewrite back."""

import subprocess
from codecs import BOM_UTF8

import pytest

from collectors.capture.extracted_shapes import free_sizes, resized
from collectors.errors import InputError
from collectors.records.extraction import Argument, TensorSpec, describe
from collectors.source.diff import unified_diff
from hardware_specs import load_gpu
from tuner.rewrite.attempt import Attempt
from tuner.rewrite.patch import patched
from tuner.rewrite.replies import as_module, split_reply
from tuner.rewrite.requests import REWRITE_CHECKER, ExtractLaunch
from tuner.rewrite.selection import winner

KERNEL = """import torch, triton
import triton.language as tl

@triton.jit
def double(x, y, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, 2 * tl.load(x + at, mask=at < n), mask=at < n)
"""
AT_TOP_LEVEL = """
n, BLOCK = 5000, 256
TILE = 256
x = torch.randn(n, device="cuda"); y = torch.empty_like(x)
def grid(meta):
    return (triton.cdiv(n, meta["BLOCK"]),)
for é in range(2): double[grid](x, y, n, BLOCK=TILE)
"""
TWICE = """
def run(x, scale=None):
    x = x.view(-1)
    y, config = torch.empty_like(x), {"BLOCK": 128}
    double[(triton.cdiv(len(x), config["BLOCK"]),)](x, y, len(x), **config)
    double[(1,)](y, x, 64, BLOCK=64)

for rows in (100, 3):
    run(torch.randn(rows, 50, device="cuda"))
"""
IN_A_METHOD = """
class Layer:
    def run(self, y, d, c, b, a):
        n = a + b + c + d
        self.kernel[(1,)](self.x, y, n, BLOCK=64)

layer = Layer()
layer.kernel, layer.x = double, torch.randn(64, device="cuda")
layer.run(torch.empty(64, device="cuda"), 1, 2, 3, 4)
"""


@pytest.fixture
def lift(workers, capture, tmp_path):
    def write_and_lift(content):
        (path := tmp_path / "script.py").write_bytes(content)
        request = ExtractLaunch(capture(path).launches[0], load_gpu("H100"), False, f"{tmp_path}/own.npz")
        return workers.fork_server.fork(REWRITE_CHECKER).call(request)

    return write_and_lift


def rewritten(extraction, content):
    reply = f"**Plan:** add.\r\n```Python\r\n{extraction.source.replace('2 * tl', '3 * tl')}```"
    plan, code = split_reply(reply)
    assert plan == "add."
    return patched(content, extraction, as_module(code, extraction.source, extraction))


@pytest.mark.parametrize(("start", "newline"), [(b"", b"\n"), (BOM_UTF8, b"\r\n")])
def test_a_launch_at_the_top_level_is_lifted_and_patched(lift, tuner, monkeypatch, start, newline):
    content = start + (KERNEL + AT_TOP_LEVEL).encode().replace(b"\n", newline)
    extraction = lift(content)
    assert extraction.call == "launch_double(x, y, n)"
    assert "    TILE = 256\n    def grid(meta):" in extraction.source
    monkeypatch.chdir(tuner.folder)
    patch = unified_diff(extraction.file, content, new := rewritten(extraction, content))
    subprocess.run(["git", "apply", "--whitespace=nowarn"], input=patch.encode(), check=True)
    assert (tuner.folder / "script.py").read_bytes() == new
    assert (new.count(b"\n"), new.count(b"def double"), b"2 * tl" in new) == (new.count(newline), 1, False)
    [kernel] = tuner.document("predict", "script.py", "--gpu", "H100")["kernels"]
    assert (kernel["calls"], kernel["config"]["BLOCK"]) == (2, 256)


def test_a_kernel_that_is_launched_elsewhere_too_stays(lift, tuner):
    extraction = lift(content := (KERNEL + TWICE).encode())
    assert [describe(case).partition("]")[0] for case in extraction.cases] == [
        "x=float32[5000",
        "x=float32[150",
    ]
    (tuner.folder / "script.py").write_bytes(rewritten(extraction, content))
    kernels = tuner.document("predict", "script.py", "--gpu", "H100")["kernels"]
    assert [kernel["name"] for kernel in kernels] == ["double_new", "double"] * 2


def test_fields_become_parameters_in_an_order_that_is_the_same_on_every_run(lift):
    extraction = lift((KERNEL + IN_A_METHOD).encode())
    assert extraction.call == "launch_double(self.x, y, a, b, c, d)"
    assert "    n = a + b + c + d\n    double[1,](x, y, n, BLOCK=64)" in extraction.source


def test_a_launch_that_is_no_statement_is_refused(lift):
    with pytest.raises(InputError, match="not a statement of its own"):
        lift((KERNEL + AT_TOP_LEVEL.replace(": double[", ": kept = double[")).encode())


def test_other_sizes_keep_strides_products_and_margins():
    def case(rows, columns):
        tensors = {
            "flat": ((rows * columns,), (1,)),
            "turned": ((rows, columns), (1, rows)),
            "ends": ((rows + 1,), (1,)),
        }
        specs = (
            Argument(name, TensorSpec("int32", *layout, 0, at))
            for at, (name, layout) in enumerate(tensors.items())
        )
        return *specs, Argument("sizes", value=[rows, columns, rows * columns, 3])

    assert free_sizes(case(100, 640)) == [100, 640]
    assert resized(case(100, 640), {100: 19, 640: 23}) == case(19, 23)
    assert resized((Argument("gaps", TensorSpec("int32", (100,), (2,), 0, 0)),), {100: 19}) is None


def test_the_winner_is_the_fastest_whatever_the_original_took_beside_it():
    timings = ((27.0, 56.0), (28.5, 66.5), (20.0, 1.01))
    attempts = [Attempt(at, "", "", time_us=us, speedup=gain) for at, (us, gain) in enumerate(timings)]
    assert winner(attempts).number == 0


@pytest.mark.parametrize("name", ["my kernels/row norm.py", 'a"b\\c\t.py', "größe.py"])
@pytest.mark.parametrize("command", [["patch", "-p1"], ["git", "apply"]])
def test_a_patch_applies_whatever_the_path(tmp_path, monkeypatch, name, command):
    monkeypatch.chdir(tmp_path)
    (path := tmp_path / name).parent.mkdir(exist_ok=True)
    path.write_text("old\n")
    subprocess.run(command, input=unified_diff(str(path), b"old\n", b"new\n").encode(), check=True)
    assert path.read_text() == "new\n"

"""`tuner.tune` and the predictions, given a function in place of a script."""

import threading

import nbformat
import pytest
import torch
import triton
import triton.language as tl
from nbclient import NotebookClient

import tuner as api
from tuner.commands.predict.answers import Answer

DEFINITIONS = """
import torch, triton, tuner
import triton.language as tl

STEP = tl.constexpr(2)

@triton.jit
def stepped(values):
    return values + STEP

@triton.jit
def add(x, n, BLOCK: tl.constexpr, FAULT: tl.constexpr = 0):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(x + at, stepped(tl.load(x + at, mask=at < n)), mask=at < n)

def add_two(x):
    add[(triton.cdiv(len(x), 32),)](x, len(x), BLOCK=32)
"""


@triton.autotune(
    [triton.Config({"BLOCK": 256}), triton.Config({"BLOCK": 1024})], key=["n"], reset_to_zero=["y"]
)
@triton.heuristics({"EVEN": lambda args: args["n"] % args["BLOCK"] == 0})
@triton.jit(do_not_specialize=["n"])
def copy(x, y, n, BLOCK: tl.constexpr, EVEN: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, tl.load(x + at, mask=EVEN | (at < n)), mask=EVEN | (at < n))


def copied(x):
    copy[lambda meta: (triton.cdiv(x.numel(), meta["BLOCK"]),)](x, y := torch.empty_like(x), x.numel())
    return y


def test_a_function_is_tuned_and_served_and_a_fault_spares_the_caller(interpreted):
    (interpreted.folder / "main.py").write_text(
        DEFINITIONS
        + """
import os
x = torch.zeros(4000, device="cuda")
space = {"BLOCK": [32, 128], "FAULT": [0, 1], "num_warps": [4], "num_stages": [3]}
result = tuner.tune(add_two, x, space=space)
assert {trial.status for trial in result.kernels[0].trials} == {"ok", "crash"}, result.kernels[0].trials
assert not x.any()
print(result)
tuner.apply()
os.environ["SHOW_LAUNCHES"] = "1"
add_two(x)
assert (x == 2).all()
"""
    )
    done = interpreted.python("main.py")
    assert done.returncode == 0, done.stderr
    title, _, row, *_, launch = done.stdout.splitlines()
    assert (title, launch) == ("Measured times on the H100", "launch add 32 128")
    assert "2.56x" in row


@pytest.mark.slow
def test_a_notebooks_kernel_is_ranked_and_prints_as_a_table(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    tensor = "torch.empty(2**30, device='meta')"
    call = f"tuner.rank(add_two, 'A100', arguments=[{tensor}], candidates=[{{'BLOCK': 1024}}])"
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, (DEFINITIONS, call))))
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    page = notebook.cells[1].outputs[-1].data["text/html"]
    assert all(text in page for text in ("<table>", "Predicted times on the A100", "float32[1073741824]"))
    assert "BLOCK=1024" in page


def test_a_tests_own_autotuned_kernel_is_predicted_on_its_arguments():
    answer = api.predict(lambda x: copied(x.relu()), "H100", arguments=(torch.ones(4096, 2048).half(),))
    [kernel] = answer.kernels
    assert (kernel.name, kernel.signature) == ("copy", "float16[4096, 2048], float16[4096, 2048]")
    assert 8 < kernel.time_us < 30
    assert answer.operators[0].name == "relu(float16[4096, 2048])"
    assert str(answer).splitlines()[-1].startswith("total")


def test_names_stay_text_in_a_table():
    assert "<img" not in Answer("<img src=x>", (), ("<img src=x>",))._repr_html_()


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (("kernel.py",), {}, "use `tuner run`"),
        ((copied, threading.Lock()), {}, "`copied` cannot be copied to another process"),
        ((copied,), {"budget": -1}, "whole number"),
        ((copied,), {"timing": "hot"}, "cold, warm, graph"),
        ((copied,), {"space": {"BLOCK": 64}}, "list of its values"),
        ((copied, "text"), {}, "`copied` failed before any launch"),
    ],
)
def test_a_bad_call_is_refused(arguments, options, message):
    with pytest.raises(api.InputError, match=message):
        api.tune(*arguments, **options)

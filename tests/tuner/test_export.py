import ast
import csv
import multiprocessing
import re
import runpy
import subprocess
from dataclasses import replace

import pytest
import torch

from collectors.errors import InputError
from collectors.records.call_outline import CallOutline
from collectors.source.edits import Unpatchable, apply_edits
from tests.collectors.test_source_edits import HOSTS, TUNED, Kernel, marked_function
from tuner.backends.conditions import process_tests
from tuner.backends.host.patch import host_edits
from tuner.export.csv_table import as_csv
from tuner.export.formats import FORMATS
from tuner.serving.decider import world_size
from tuner.store.winners import as_json, read_winners
from tuner.winners.winner import Winner

BLOCKS = {"BLOCK_SIZE_N": 64, "BLOCK_SIZE_K": 128, "GROUP_SIZE_M": 1, "num_warps": 4, "num_stages": 3}
WINNER = Winner(
    "k",
    "kernel:1",
    "",
    "",
    "H100",
    "NVIDIA H100 80GB HBM3",
    "3.6.0",
    "cold",
    BLOCKS,
    1.0,
    2.0,
    {"BLOCK_SIZE_M": 16},
    "",
    "",
)


@pytest.fixture
def replayed(tuner):
    """A script with Windows line ends, in which BLOCK=512 with two warps has won two kernels."""
    (script := tuner.folder / "my kernels.py").write_bytes(
        tuner.script("callers").read_bytes().replace(b"\n", b"\r\n")
    )
    (tuner.folder / "t.csv").write_text("BLOCK,num_warps,time_us\n128,4,9\n16,4,9\n512,2,3")
    for name in ("plain", "listed"):
        tuner.kernels(script, "--kernel", name, "--replay", "t.csv", "--", 2**20)
    return script


def test_the_one_file_formats_from_a_run(tuner, replayed):
    shown = tuner(verb="show").stdout
    assert "3.00x as fast as the baseline" in shown
    assert "`tuner exec` needs a result from a real GPU" in shown
    for kind in ("configs", "json", "csv", "patch"):
        assert tuner("--format", kind, "--out", f"out/{kind}", verb="export").returncode == 0
    [config] = runpy.run_path(str(tuner.folder / "out/configs"))["CONFIGS"]["listed"]
    assert (config.kwargs, config.num_warps) == ({"BLOCK": 512}, 2)
    assert read_winners(tuner.folder / "out/json") == read_winners(tuner.folder)
    rows = csv.DictReader((tuner.folder / "out/csv").read_text().splitlines())
    assert [(row["kernel"], row["BLOCK"], row["checked"]) for row in rows] == [
        ("plain", "512", "False"),
        ("listed", "512", "False"),
    ]

    subprocess.run(["git", "apply", "out/patch"], cwd=tuner.folder, check=True)
    kernels = tuner.document("predict", replayed, "--gpu", "H100", "--", 2**20)["kernels"]
    chosen = {
        kernel["name"]: (kernel["config"]["BLOCK"], kernel["config"]["num_warps"])
        for kernel in reversed(kernels)
    }
    assert chosen == {"plain": (512, 2), "guessed": (128, 4), "listed": (512, 2)}
    assert "has changed or moved" in tuner.refusal("export", "--format", "patch", status=1)
    assert "no such winner" in tuner.refusal("export", "--gpu", "B200")


@pytest.mark.parametrize(
    ("text", "message"), [("[]", "not the output"), (as_json([]).replace("3", "4"), "newer")]
)
def test_a_foreign_or_newer_file_is_refused(tmp_path, text, message):
    (tmp_path / "a.json").write_text(text)
    with pytest.raises(InputError, match=message):
        read_winners(tmp_path / "a.json")


def test_the_help_and_a_refusal_name_every_format(tuner):
    texts = tuner("--help", verb="export").stdout, tuner.refusal("export", "--format", "yaml")
    assert all(name in text for name in FORMATS for text in texts)


@pytest.mark.parametrize("text", ["=1+1", " @SUM(A1)", "\t-2", "a;=1+1", "a\r+1", 'a;"=1"'])
def test_no_cell_starts_a_formula_whatever_a_spreadsheet_splits_on(text):
    exported = as_csv([replace(WINNER, kernel=text, scalars=text, config={text: text})])
    assert not re.search(r"""(^|[,;\t\r\n])[\s"]*[=+@-]""", exported)
    assert exported.count("'") >= 4


def test_a_negative_number_stays_a_number():
    assert next(csv.DictReader(as_csv([replace(WINNER, config={"SHIFT": -1})]).splitlines()))["SHIFT"] == "-1"


@pytest.mark.parametrize(
    ("variable", "is_spawned", "group_size", "ranks"),
    [
        (None, False, None, 1),
        ("8", False, None, 8),
        ("1", True, None, 1),
        ("many", False, None, 1),
        (None, True, None, 2),
        ("8", True, 3, 3),
    ],
)
def test_exported_code_counts_ranks_as_serving_does(monkeypatch, variable, is_spawned, group_size, ranks):
    monkeypatch.delenv("WORLD_SIZE", raising=False)
    if variable:
        monkeypatch.setenv("WORLD_SIZE", variable)
    monkeypatch.setattr(multiprocessing.process, "_parent_process", object() if is_spawned else None)
    monkeypatch.setattr(torch.distributed, "is_initialized", lambda: group_size is not None)
    monkeypatch.setattr(torch.distributed, "get_world_size", lambda: group_size)
    assert world_size() == ranks
    for max_ranks in (1, 2, 3, 8):
        [test] = process_tests(replace(WINNER, bitwise=True, max_ranks=max_ranks))
        assert eval(test, {"torch": torch}) == (ranks <= max_ranks)


def host_winner(marked, config):
    """A winner for the call `host(1024)`, on any GPU."""
    return replace(
        WINNER,
        device_name="",
        config=config,
        constants={"BLOCK": 32, "OTHER": 32, "num_warps": 4},
        sizes={"n": 1024},
        outline=CallOutline(),
        marked=marked,
    )


@pytest.mark.parametrize("case", HOSTS)
def test_a_patched_host_uses_the_tuned_values_only_for_the_checked_call(tmp_path, case):
    source = HOSTS[case]
    (path := tmp_path / "host.py").write_text(source)
    config = {"BLOCK": 128} if case == "dictionary" else TUNED  # Its `**` may hold `num_warps` already.
    edits = host_edits(source, ast.parse(source), [host_winner(marked_function(path), config)])
    module_globals = {"kernel": Kernel()}
    exec(apply_edits(source.encode(), edits), module_globals)
    assert module_globals["host"](1024) == (8, 128, config.get("num_warps", 4))
    assert module_globals["host"](2048) == (64, 32, 4)


def test_a_value_that_another_overruled_in_tuning_is_not_patched(tmp_path):
    source = HOSTS["expression"]
    (path := tmp_path / "host.py").write_text(source)
    marked = marked_function(path)
    marked = replace(marked, marks=(marked.marks[0], replace(marked.marks[0], name="OTHER")))
    with pytest.raises(Unpatchable, match="BLOCK and OTHER come from one variable"):
        host_edits(source, ast.parse(source), [host_winner(marked, {"BLOCK": 128, "OTHER": 32})])

"""`run --gpu A,B` and `export --format module`: picks made with no GPU, in a library that ships them."""

import ast
import json
import shutil
import sys
from dataclasses import replace

import pytest

from collectors.errors import RunError
from tests.conftest import Command
from tuner.export.module import as_module
from tuner.store.winners import read_tuned
from tuner.winners.tuned import Tuned

SIZE = 2**18
SPACE = ("--space", "BLOCK=16,4096", "--space", "num_warps=1,4")
OWN = f"{SIZE // 16} 16"
PICKED = f"{SIZE // 4096} 4096"
"""The programs and the block of a launch, as the interpreted GPU shows them."""


@pytest.fixture(scope="module")
def exported(tmp_path_factory, preloaded):
    """A folder with the library, the JSON of its run for two GPUs, and the module of its picks."""
    tuner = Command(tmp_path_factory.mktemp("library"), preloaded)
    shutil.copy(tuner.script("shipping"), tuner.folder)
    document = tuner.document("run", "shipping.py", "--gpu", "MI300X,H100", *SPACE, "--", SIZE)
    (tuner.folder / "run.json").write_text(json.dumps(document))
    done = tuner("--format", "module", "--from", "run.json", "--out", "picks.py", verb="export")
    assert done.returncode == 0, done.stderr
    return tuner.folder


@pytest.fixture
def launches(interpreted, exported):
    """A function that runs code beside the library, after an edit of a file, and returns what it launched."""

    def run(code=f"launch({SIZE})", old="", new="", file="shipping.py", computes=False):
        shutil.copytree(exported, interpreted.folder, dirs_exist_ok=True)
        text = (exported / file).read_text()
        assert old in text
        (interpreted.folder / file).write_text(text.replace(old, new))
        lines = ["import sys", "from tests.interpreted_gpu import state", f"state.timing = {not computes}"]
        lines += ["sys.path.insert(0, '.')", "from shipping import *", code]
        (interpreted.folder / "main.py").write_text("\n".join(lines))
        interpreted.environment |= {"SHOW_LAUNCHES": "1", "PYTHONDONTWRITEBYTECODE": "1"}
        done = interpreted.python("main.py")
        assert done.returncode == 0, done.stderr
        return [line.split(maxsplit=2)[2] for line in done.stdout.splitlines()]

    return run


def test_a_run_for_two_gpus_gives_the_first_as_ever_and_stores_nothing(exported):
    document = json.loads((exported / "run.json").read_text())
    assert [run["gpu"] for run in document["gpus"]] == ["MI300X", "H100"]
    assert (document["gpu"], document["kernels"]) == ("MI300X", document["gpus"][0]["kernels"])
    assert read_tuned(exported / "run.json").winners == ()
    assert not (exported / ".tuner").exists()


def test_the_module_labels_its_predictions_and_imports_nothing_of_ours(exported):
    source = (exported / "picks.py").read_text()
    assert "4 of the 4 picks are PREDICTIONS" in source
    imported = set()
    for node in ast.walk(ast.parse(source, feature_version=(3, 10))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            imported.add(getattr(node, "module", node.names[0].name).partition(".")[0])
    assert imported - sys.stdlib_module_names == {"torch", "triton"}


def test_the_picks_run_and_are_right_and_a_kept_binary_is_the_librarys_own(launches):
    code = f"x, binary = launch({SIZE})\nassert (x == 2).all()\n"
    code += "binary[2, 1, 1](x, 32, 16)\nassert x.sum() == 2 * len(x) + 32\n"
    code += "assert listed.best_config.kwargs == {'BLOCK': 4096}"
    moved = "# Comments and lines may move.\n\n@triton.jit\ndef increment"
    assert launches(code, "@triton.jit\ndef increment", moved, computes=True) == [PICKED, PICKED, "2 16"]


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("+ STEP", "- STEP", [OWN, OWN]),
        ("tl.constexpr(1)", "tl.constexpr(2)", [OWN, OWN]),
        ('arguments["BLOCK"]', 'max(1, arguments["BLOCK"])', [PICKED, OWN]),
        ('{"BLOCK": 16})', '{"BLOCK": 16}, num_warps=2)', [PICKED, OWN]),
        ('meta["BLOCK"]', "16", [PICKED, OWN]),
        ("triton.cdiv(size, 16)", "7", ["7 16", PICKED]),
        ("num_warps=1", "num_warps=2", [OWN, PICKED]),
    ],
    ids=["helper", "global", "heuristic", "list", "grid function", "grid", "option"],
)
def test_an_edited_library_gets_its_own_configuration(launches, old, new, expected):
    assert launches(old=old, new=new) == expected


@pytest.mark.parametrize(
    "code",
    [
        f"launch({SIZE - 1})",
        f"launch({SIZE}, torch.float16)",
        f"torch.cuda.get_device_name = lambda _: 'NVIDIA H100 PCIe'\nlaunch({SIZE})",
        f"triton.__version__ = '2.0.0'\nlaunch({SIZE})",
        f"torch.are_deterministic_algorithms_enabled = lambda: True\nlaunch({SIZE})",
    ],
    ids=["size", "dtype", "GPU", "Triton", "deterministic"],
)
def test_another_call_or_machine_gets_the_librarys_own_configuration(launches, code):
    assert launches(code) == [OWN, OWN]


def test_a_pick_that_does_not_compile_is_dropped(launches):
    assert launches(old='"BLOCK": 4096', new='"BLOCK": 4097', file="picks.py") == [OWN, OWN]


def test_tuner_sees_the_librarys_own_configurations_through_the_module(tuner, exported):
    kernels = tuner.document("predict", exported / "shipping.py", "--gpu", "H100", "--", SIZE)["kernels"]
    assert [kernel["config"]["BLOCK"] for kernel in kernels] == [16, 16]


def test_a_measurement_overrules_a_prediction_and_a_small_gain_is_left_out(exported):
    pick = read_tuned(exported / "run.json").predicted[0]
    measured = replace(pick, predicted_for=(), device_name="a GPU", time_us=pick.baseline_us / 1.02)
    assert "0 of the 1 picks" in as_module(Tuned(winners=(measured,), predicted=(pick,)), print)
    assert "0 of the 0 picks" in as_module(Tuned(predicted=(replace(pick, time_us=measured.time_us),)), print)
    with pytest.raises(RunError, match="no pick can be written"):
        as_module(Tuned(predicted=(replace(pick, outline=replace(pick.outline, has_hooks=True)),)), print)


def test_what_cannot_take_several_gpus_or_predictions_says_so(tuner, exported):
    script = exported / "shipping.py"
    assert "one --gpu" in tuner.refusal("run", script, "--gpu", "H100,L4", "--report", "out.html")
    assert "one --gpu" in tuner.refusal("run", script, "--gpu", "H100,L4", "--replay", "times.csv")
    assert "Unknown GPU" in tuner.refusal("run", script, "--gpu", "H100,H101")
    assert "--format module" in tuner.refusal("export", "--format", "patch", "--from", exported / "run.json")

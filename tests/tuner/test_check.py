"""`tuner check` as a gate: through the real command, the compiler and pytest."""

import codecs
import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

import pytest_tuner
from collectors.backends.serving import CAPTURING
from collectors.errors import InputError
from collectors.records.outcomes import Status
from hardware_specs import load_gpu
from surrogate.model.ratio import TimeRatio, time_ratio
from surrogate.model.storage import shipped_model
from tuner.commands.check.baseline import CompiledConfig, read_baseline
from tuner.commands.check.judge import Judge
from tuner.commands.check.markdown import as_markdown
from tuner.commands.check.matching import counterparts
from tuner.commands.check.verdict import BlamedLine, Comparison, Failure, FailureKind, Verdict

ROOT = Path(__file__).parents[2]
SAMPLE = ROOT / "tests/formats/baseline-1.json"
SCALE, SOFTMAX = read_baseline(SAMPLE).gpus["H100"]
H100 = load_gpu("H100")
PYTEST = ("-m", "pytest", "--gpu", "H100")


@pytest.fixture
def library(tuner):
    """The command, in a copy of the example library."""
    shutil.copytree(ROOT / "examples/library", tuner.folder, dirs_exist_ok=True)
    tuner.environment |= {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTHONDONTWRITEBYTECODE": "1"}
    return tuner


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def judged(old_launches, new_launches):
    judge = Judge(H100, shipped_model(), max_slowdown_pct=10)
    judge.judge_against(old_launches, new_launches, is_same_triton=True)
    return judge


def test_a_refactoring_passes_and_a_slowdown_or_a_spill_fails_with_its_line(library):
    kernels = library.folder / "row_kernels.py"
    assert library.document("check", *PYTEST, "--save", "base.json")["passed"]
    assert str(library.folder) not in (library.folder / "base.json").read_text()

    edit(kernels, "import torch", "# Every line moves.\nimport torch")
    edit(kernels, "scale_kernel", "multiply_kernel")
    edit(kernels, "weights", "numerators")
    comparisons = library.document("check", *PYTEST, "--baseline", "base.json")["comparisons"]
    assert [each["ratio"] for each in comparisons] == [{"value": 1, "low": 1, "high": 1}] * 2

    edit(kernels, "values = tl.load(x + offsets,", "values = tl.load(x + offsets * 33 % size,")
    edit(kernels, "num_warps=8", "num_warps=1")
    result = library.document("check", *PYTEST, "--baseline", "base.json", "--markdown", "pr.md", status=1)
    failures = {(failure["kernel"], failure["kind"]): failure for failure in result["failures"]}
    slower = failures["multiply_kernel", "slower"]
    assert slower["test"] == "test_row_kernels.py::test_scale"
    assert [line["place"] for line in slower["lines"] if "* 33" in line["text"]] == ["row_kernels.py:13"]
    spills = failures["softmax_kernel", "spills"]
    assert spills["changes"] == ["num_warps 8 -> 1"]
    assert "num_warps=1" in spills["lines"][0]["text"]
    assert "row_kernels.py:13" in (library.folder / "pr.md").read_text()


MORE_TESTS = """
import pytest, torch
from row_kernels import scale

@pytest.fixture(scope="module")
def scaled():
    return scale(torch.ones(64, device="cuda"), 2.0)

def test_values(scaled):
    assert scaled[0] == 2

def test_values_of_the_cached_fixture(scaled):
    assert scaled[1] == 2

def test_goes_on_after_a_comparison():
    torch.testing.assert_close(scale(torch.ones(128, device="cuda"), 1.0), torch.ones(128))
    scale(torch.ones(256, device="cuda"), 1.0)

def test_asserts_before_its_launch():
    assert torch.ones(1).dim() == 2

def test_raises_after_a_launch():
    scale(torch.ones(64, device="cuda"), 1.0).no_such_method()
"""


def test_only_a_check_of_values_after_a_launch_may_fail(library):
    (library.folder / "test_more.py").write_text(MORE_TESTS)
    (library.folder / "test_broken.py").write_text("import no_such_module")
    arguments = (
        "-p",
        "xdist.plugin",
        "-n",
        "2",
        "--continue-on-collection-errors",
        "test_more.py",
        "test_broken.py",
    )
    result = library.document("check", *PYTEST, "--save", "base.json", "--", *arguments, status=1)
    assert [(failure["kind"], failure["test"]) for failure in result["failures"]] == [
        ("incomplete", "test_broken.py"),
        ("incomplete", "test_more.py::test_asserts_before_its_launch"),
        ("incomplete", "test_more.py::test_raises_after_a_launch"),
    ]
    assert "no_such_module" in result["failures"][0]["detail"]
    assert "float32[256]" in result["kernels"][-1]["signature"]
    assert not (library.folder / "base.json").exists()
    assert library(*PYTEST, "--", "-x", "-k", "values", "test_more.py", verb="check").returncode == 0
    assert library(*PYTEST, "--", "-k", "before", "test_more.py", verb="check").returncode == 1


@pytest.mark.parametrize(("ending", "status"), [("assert y[0] == 2", 0), ("y.no_such_method()", 1)])
def test_a_script_may_fail_only_an_assertion(library, ending, status):
    lines = ["import torch, row_kernels", "y = row_kernels.scale(torch.ones(64, device='cuda'), 2.0)", ending]
    (library.folder / "script.py").write_text("\n".join(lines))
    assert library("script.py", "--gpu", "H100", verb="check").returncode == status


def test_a_script_that_launches_nothing_fails_against_a_baseline(tuner):
    (tuner.folder / "script.py").write_text("raise ValueError('too early')")
    result = tuner.document("check", "script.py", "--gpu", "H100", "--baseline", SAMPLE, status=1)
    assert [failure["kind"] for failure in result["failures"]] == ["incomplete", "missing", "missing"]
    assert "too early" in result["failures"][0]["detail"]


def test_the_plugin_runs_the_gate_and_another_triton_is_noted(library):
    document = json.loads(SAMPLE.read_text()) | {"triton_version": "3.0.0"}
    (library.folder / "base.json").write_text(json.dumps(document))
    options = ("--tuner-gpu=H100", "--tuner-baseline=base.json", "--tuner-markdown=pr.md")
    done = library.python("-m", "pytest", "-p", "pytest_tuner", *options, "-k", "scale")
    assert done.returncode == 1, done.stderr
    assert "no longer happens on the H100: launch softmax_kernel" in " ".join(done.stdout.split())
    assert "saved with Triton 3.0.0" in (library.folder / "pr.md").read_text()
    assert pytest_tuner._CAPTURING == CAPTURING


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--gpu", "H100,L4", "--baseline", SAMPLE), "has H100, and not the L4"),
        (("--gpu", "H100", "--baseline", SAMPLE, "--kernel", "other"), "no launch of other"),
        (("--gpu", "H100", "--baseline", SAMPLE, "--save", "new.json"), "Give one of them"),
        (("--gpu", "H100", "--baseline", "absent.json"), "does not exist"),
        (("--gpu", "H100", "--save", "absent/new.json"), "a folder that exists"),
        (("--gpu", "H100", "--max-slowdown", "5"), "Give --baseline too"),
    ],
)
def test_bad_options_are_refused_before_the_script_runs(tuner, flags, message):
    (tuner.folder / "script.py").write_text("print('it ran')")
    refusal = tuner.refusal("check", "script.py", *flags)
    assert message in refusal
    assert "it ran" not in refusal


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "damaged"),
        (SAMPLE.read_text()[:500], "damaged"),
        (SAMPLE.read_text().replace('"tensors"', '"other"'), "`tensors`"),
        (SAMPLE.read_text().replace('"format":1', '"format":2'), "newer"),
        (SAMPLE.with_name("winners-3.json").read_text(), "no baseline"),
        ("[]", "no baseline"),
    ],
    ids=["empty", "cut short", "a field less", "newer", "winners", "a list"],
)
def test_a_damaged_or_foreign_baseline_is_refused(tmp_path, text, message):
    (tmp_path / "base.json").write_text(text)
    with pytest.raises(InputError, match=message):
        read_baseline(tmp_path / "base.json")


def test_impossible_numbers_in_a_baseline_are_refused():
    pick = replace(SCALE.pick, options=replace(SCALE.pick.options, num_warps=0))
    with pytest.raises(InputError, match="scale_kernel is damaged"):
        judged([replace(SCALE, pick=pick, call_digest="", arguments_digest="")], [SCALE])


def test_a_baseline_that_windows_saved_reads_the_same(tmp_path):
    text = json.dumps(json.loads(SAMPLE.read_text()), indent=1).replace("\n", "\r\n")
    (tmp_path / "base.json").write_bytes(codecs.BOM_UTF8 + text.encode())
    assert read_baseline(tmp_path / "base.json") == read_baseline(SAMPLE)


def test_only_a_configuration_that_did_not_fit_before_may_not_fit():
    too_large = CompiledConfig({"BLOCK": 2**20}, Status.OUT_OF_RESOURCES, "shared memory")
    with_unfit = replace(SCALE, configs=(*SCALE.configs, too_large))
    assert [failure.kind for failure in judged([SCALE], [with_unfit]).failures] == ["unfit"]
    assert judged([with_unfit], [with_unfit]).failures == []


def test_a_new_launch_may_spill_only_as_much_as_its_kernel_did():
    spilling = replace(SCALE, pick=replace(SCALE.pick, facts=replace(SCALE.pick.facts, spill_bytes=3000)))
    new = replace(spilling, call_digest="new", arguments_digest="new", tensors=(("float32", (5,)),))
    assert [failure.kind for failure in judged([SCALE], [SCALE, new]).failures] == ["spills"]
    assert judged([spilling], [spilling, new]).failures == []


def test_launches_are_matched_through_new_arguments_but_not_across_sizes():
    edited = replace(SCALE, call_digest="new", arguments_digest="new", scalars="size=1, stride=1")
    with_a_bias = replace(edited, tensors=(*SCALE.tensors, ("float16", (8,))))
    smaller = replace(edited, tensors=(("float32", (1024,)),) * 2)
    assert counterparts([SOFTMAX, SCALE], [smaller, with_a_bias, SOFTMAX]) == {1: 1, 2: 0}


def test_the_interval_of_a_ratio_grows_with_the_difference_between_the_versions():
    pick = SOFTMAX.pick
    cases = [(pick.workload, replace(pick.options, num_warps=warps), None) for warps in (8, 1)]
    old, new = shipped_model().forecast(cases, H100)
    alike = time_ratio(old, old)
    different = time_ratio(old, new)
    assert alike.high / alike.low < old.high_us / old.low_us
    assert alike.high / alike.low < different.high / different.low
    assert TimeRatio(1.2, 1.1, 1.3).is_slowdown()
    assert not TimeRatio(1.2, 0.3, 4.8).is_slowdown()
    assert not TimeRatio(1.05, 1.04, 1.06).is_slowdown()


@pytest.mark.parametrize(
    "text", ["a | b `` @all", "`<img src=x> [a](b) **c**`", "x\n\n# y\x1b[31m", "a\\|b\\"]
)
def test_users_text_stays_text_in_the_summary(text):
    line = BlamedLine(text, text, "edited")
    failure = Failure(FailureKind.SLOWER, text, text, text, text, text, (text,), (line,))
    comparison = Comparison(text, text, text, text, "new", time_us=1.0, spill_bytes=0)

    def outside_code(verdict):
        html = MarkdownIt("commonmark").enable("table").render(as_markdown(verdict))
        return re.sub("<code>.*?</code>", "", html)

    plain_line = BlamedLine("a", "a", "edited")
    plain_failure = Failure(FailureKind.SLOWER, "a", "a", "a", "a", "a", ("a",), (plain_line,))
    plain_comparison = Comparison("a", "a", "a", "a", "new", time_us=1.0, spill_bytes=0)
    plain = Verdict((), (plain_failure,), (plain_comparison,), ("a",))
    assert outside_code(Verdict((), (failure,), (comparison,), (text,))) == outside_code(plain)


def test_tritons_warning_about_fusion_is_not_passed_on(tuner):
    done = tuner(tuner.script("features"), "--kernel", "strided", "--gpu", "L4", verb="check")
    assert done.returncode == 0, done.stderr
    assert "FP_FUSION" not in done.stdout + done.stderr

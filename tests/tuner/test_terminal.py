"""What people see: the layout at 80 columns, the help, and the next step at the end of each command."""

import re
import shlex
import sys

import pytest
import typer

from tests.conftest import ROOT
from tuner.cli.command_line import ScriptCall, given, same_command
from tuner.cli.layout import Table, field_lines, prose_lines
from tuner.cli.main import _with_module_as_script, app
from tuner.formatting import describe_transformations

WIDTH = 80
COMMANDS = typer.main.get_command(app).commands
EXAMPLES = ROOT / "examples"
MODEL = (EXAMPLES / "llama-8b.json", "--workload", EXAMPLES / "requests.csv")
PRICES = ("--prices", EXAMPLES / "prices.csv", "--gpu", "H100,L40S")
LONG_NAME = "a_kernel_with_a_name_as_long_as_those_that_inductor_gives_0"


def assert_laid_out(text):
    """Only a command or code may overrun, and no line may split a shape, a quantity or an interval."""
    for line in text.splitlines():
        assert line == line.rstrip()
        assert "…" not in line
        assert len(line) <= WIDTH or line.startswith(("  tuner ", "  triton.Config(")), line
        assert len(re.findall(r"\w\[\d", line)) <= line.count("]"), line
    assert not re.search(r"\d\n *(us|ms|W|to \d)\b|\d to\n", text)


def assert_parses(command):
    name, *words = _with_module_as_script(shlex.split(command)[1:])
    COMMANDS[name].make_context(name, words, default_map={"gpu": ["H100"] if name == "check" else None})


def next_commands(text):
    ending = text[text.rindex("\nNext, ") :]
    assert ending.splitlines()[-1].startswith("  ")
    return [line.strip() for line in ending.splitlines() if line.startswith("  ")]


@pytest.fixture
def narrow(tuner):
    tuner.environment["COLUMNS"] = str(WIDTH)
    source = tuner.script("row_norm").read_text()
    (tuner.folder / "my norm.py").write_text(source.replace("row_norm_kernel", LONG_NAME))
    (tuner.folder / "times.csv").write_text("ROWS,COLUMNS,time_us\n4,64,1200.5\n1,512,700.25\n")
    return tuner


@pytest.mark.parametrize(
    ("verb", "words"),
    [
        ("predict", ["--gpu", "H100,H200"]),
        ("explain", ["--gpu", "H100", "--config", "ROWS=4"]),
        ("rank", ["--gpu", "H100", "--candidates", "configs.csv"]),
        ("check", ["--gpu", "H100"]),
        ("pick", ["--gpu", "H100"]),
    ],
)
def test_a_command_on_a_script_fits_and_ends_with_that_script(narrow, verb, words):
    (narrow.folder / "configs.csv").write_text("ROWS,COLUMNS\n4,64\n2,64\n")
    done = narrow("my norm.py", *words, "--", 2048, 8192, verb=verb)
    assert done.returncode == 0, done.stderr
    assert_laid_out(done.stdout)
    assert_laid_out(done.stderr)
    if verb != "check":
        assert LONG_NAME in done.stdout
        assert done.stdout.count("float32[2048, 8192]") == 2
        assert done.stdout.count("ROWS=4 COLUMNS=64") == 1  # For predict, once for both GPUs.
        assert "operators" not in done.stdout  # The script's are all in its check.
    for command in next_commands(done.stdout):
        assert " 'my norm.py' " in command
        assert command.endswith(" -- 2048 8192")
        assert_parses(command)


def test_a_run_and_its_stored_result_fit(narrow):
    for verb, words in (("run", ["my norm.py", "--replay", "times.csv"]), ("show", [])):
        done = narrow(*words, verb=verb)
        assert_laid_out(done.stdout)
        assert_laid_out(done.stderr)
        assert "1.71x as fast as the baseline" in done.stdout
        assert (done.stdout + done.stderr).count("float32[2048, 8192]") == 2
        assert_parses(*next_commands(done.stdout))
    as_json = narrow("--json", verb="gpus")
    assert "Next" not in as_json.stdout + as_json.stderr
    exported = narrow(verb="export")
    assert "Next" not in exported.stdout
    assert_parses(*next_commands(exported.stderr))


@pytest.mark.parametrize(
    ("verb", "words"),
    [
        ("predict", [EXAMPLES / "block.py", "--gpu", "H100"]),
        ("ops", [EXAMPLES / "operators.csv", "--gpu", "H100"]),
        ("model", [*MODEL, "--gpu", "H100"]),
        ("model", [*MODEL, "--gpu", "H100", "--rate", 2]),
        ("compare", [*MODEL, *PRICES]),
        ("compare", [*MODEL, *PRICES, "--rate", 5, "--max-ttft-ms", 500, "--max-gpus", 2]),
        ("gpus", []),
        ("doctor", []),
    ],
)
def test_the_other_tables_fit(narrow, verb, words):
    done = narrow(*words, verb=verb)
    assert done.returncode == 0, done.stderr
    assert_laid_out(done.stdout.replace(str(narrow.folder), "."))
    assert_parses(*next_commands(done.stdout))


def test_the_help_has_every_summary_whole_under_a_job(narrow):
    overview = narrow(verb="--help").stdout
    assert_laid_out(overview)
    assert overview.index("with no GPU:") < overview.index("  predict ")
    for name, command in COMMANDS.items():
        summary = command.help.splitlines()[0]
        assert re.search(rf"(?m)^  {name} +{re.escape(summary)}$", overview)


@pytest.mark.parametrize("name", COMMANDS)
def test_a_commands_help_explains_each_option_and_its_examples_parse(name, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", str(WIDTH))
    with pytest.raises(SystemExit):
        app([name, "--help"], prog_name="tuner")
    page = capsys.readouterr().out
    assert_laid_out(page)
    assert not re.search(r"\w-\n|<int|x>=", page)
    assert all(parameter.help for parameter in COMMANDS[name].params)
    for example in re.findall(r"(?m)^  (tuner .*)", page):
        assert_parses(example)


@pytest.mark.parametrize("width", range(30, 100, 7))
def test_no_width_splits_or_loses_a_cell(width):
    shape = "bfloat16[16, 1024, 64]"
    cells = [f"attention({shape}, {shape})", "1234.5 us", "1000.1 to 2000.2", "700 W", "A=1 B=2 C=3 D=4"]
    table = Table("operator", "time", "interval", "power", text="configuration")
    table.add_row(*cells)
    table.add_row("mm", "1.00 us")
    layouts = [table.lines(width), field_lines([("best", " ".join(cells))], width)]
    for lines in [*layouts, prose_lines(" ".join(cells), width)]:
        text = "\n".join(lines)
        assert text.count(shape) == 2
        assert all(piece in text for piece in (*cells[1:4], *cells[4].split()))
        assert all(line == line.rstrip() for line in lines)
        assert all(len(line) <= width or shape in line or cells[2] in line for line in lines)


def test_a_suggested_command_keeps_the_users_words(monkeypatch):
    monkeypatch.setattr(sys, "argv", shlex.split("tuner check -m pytest --gpu=L4 --save a -- --save 'b c'"))
    assert given("--gpu", "--save") == ["--gpu=L4", "--save", "a"]
    again = same_command("--baseline", "a", without=["--save"])
    assert again == "tuner check -m pytest --gpu=L4 --baseline a -- --save 'b c'"
    assert ScriptCall("-m pytest", ["-q"]).command("run") == "tuner run -m pytest -- -q"


def test_transformations_are_said_in_words():
    transformations = {
        "integers.fixed": "rows=16,columns=256",
        "load1.unmasked": True,
        "store1.unmasked": True,
        "loop2.num_stages": 3,
    }
    assert describe_transformations(transformations) == (
        "integer arguments made constants, 2 needless masks dropped and loop 2 pipelined in 3 stages"
    )


@pytest.mark.parametrize(
    ("source", "status", "shown"),
    [
        ("raise RuntimeError('No CUDA GPUs are available')", 1, "script.py needs a GPU, and finds none"),
        ("import torch\ntorch.zeros(1, device='cuda')", 1, "tuner predict script.py --gpu H100 -- 7"),
        ("raise ValueError('my own')", 1, "Traceback"),
        ("import sys\nsys.stderr.write('my own')", 0, "my own"),
    ],
)
def test_exec_explains_a_missing_gpu_and_adds_nothing_else(tuner, source, status, shown):
    (tuner.folder / "script.py").write_text(source)
    (tuner.folder / "none.json").write_text('{"format": 1, "winners": []}')
    done = tuner("script.py", "--from", "none.json", "--", 7, verb="exec")
    assert (done.returncode, done.stdout) == (status, "")
    assert shown in done.stderr
    assert ("Traceback" in done.stderr) == ("ValueError" in source)
    assert ("Next" in done.stderr) == ("my own" not in source)

"""The manual's links lead somewhere, its commands parse, and its tutorials print what they show."""

import re
import shlex
from pathlib import Path

import pytest
import typer

from benchmarks.__main__ import PROGRAMS as BENCHMARKS
from fitting.__main__ import PROGRAMS as FITS
from tests.manual import BLOCK, Terminal, steps_of
from tuner.cli.main import _with_module_as_script, app
from tuner.cli.options import local_gpu

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("[a-z]*/README.md")), *sorted(ROOT.glob("docs/**/*.md"))]
COMMANDS = typer.main.get_command(app).commands
TEXT = "\n".join(page.read_text() for page in PAGES)
SHELL_BLOCKS = "\n".join(re.findall(r"(?s)```sh\n(.*?)```", TEXT))
TUTORIALS = [ROOT / "README.md", *sorted(ROOT.glob("docs/tutorials/*.md"))]
LEAST_SHARED_WORDS = 0.6
"""Of all the words that are shown or printed. The rest may differ, as another run picks other winners."""


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!https:)([\w./-]*)#?([\w-]*)\)", page.read_text()):
        target = page.parent / (path or page.name)
        assert target.exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text())
            assert anchor in [
                re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings
            ]


@pytest.mark.parametrize("line", re.findall(r"(?m)^ *tuner (.*)", SHELL_BLOCKS))
def test_commands(line):
    name, *words = _with_module_as_script(shlex.split(line, comments=True))
    this_gpu = {option.name: "H100" for option in COMMANDS[name].params if option.default is local_gpu}
    COMMANDS[name].make_context(name, list(words), default_map=this_gpu)
    assert all((ROOT / word).exists() for word in words if word.startswith("examples/"))


def tutorial_cases():
    for page in TUTORIALS:
        for marker in {block["gpu"] for block in BLOCK.finditer(page.read_text())}:
            mark = pytest.mark.gpu if marker else pytest.mark.slow
            yield pytest.param(page, marks=mark, id=f"{page.stem}{marker or ''}")


def words_of(output):
    return set(re.findall(r"[A-Za-z_]{2,}", output))


@pytest.mark.parametrize("page", sorted(tutorial_cases(), key=lambda case: case.id))
def test_a_tutorials_commands_print_what_it_shows(page, tmp_path, on_gpu):
    terminal = Terminal(tmp_path, hide_gpu=not on_gpu)
    for block in BLOCK.finditer(page.read_text()):
        if bool(block["gpu"]) != on_gpu:
            terminal.skip(block)
            continue
        for step in steps_of(block):
            printed = terminal.run(step)
            shared = words_of(step.output) & words_of(printed)
            either = words_of(step.output) | words_of(printed)
            assert len(shared) >= LEAST_SHARED_WORDS * len(either), f"$ {step.command}\n{printed}"


def test_the_readme_shows_its_example_whole():
    assert (ROOT / "examples/row_sum.py").read_text() in (ROOT / "README.md").read_text()


def test_the_reference_names_every_command_and_flag():
    reference = (ROOT / "docs/reference/commands.md").read_text()
    flags = {flag for command in COMMANDS.values() for option in command.params for flag in option.opts}
    assert [name for name in COMMANDS if f"`{name}`" not in reference] == []
    assert [flag for flag in flags if flag.startswith("--") and flag not in reference] == []


@pytest.mark.parametrize(("package", "programs"), [("benchmarks", BENCHMARKS), ("fitting", FITS)])
def test_the_programs_that_the_manual_names_exist_and_their_readme_lists_all(package, programs):
    assert set(re.findall(rf"python -m {package} ([a-z][a-z-]*)", TEXT)) <= set(programs)
    readme = (ROOT / package / "README.md").read_text()
    assert sorted(re.findall(r"(?m)^\| `([a-z-]+)` \|", readme)) == sorted(programs)


def test_the_files_of_benchmarks_that_the_manual_names_exist():
    paths = re.findall(r"\b(?:benchmarks|fitting)/[\w/]+\.py", TEXT)
    assert [path for path in paths if not (ROOT / path).exists()] == []

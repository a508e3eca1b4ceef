"""The manual's links lead somewhere, and its commands are ones that the command line takes."""

import re
import shlex
from pathlib import Path

import pytest
import typer

from tuner.cli.main import app
from tuner.cli.options import local_gpu

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "datasets/README.md", *sorted(ROOT.glob("docs/*.md"))]
COMMANDS = typer.main.get_command(app).commands
BLOCKS = "\n".join(block for page in PAGES for block in re.findall(r"(?s)```sh\n(.*?)```", page.read_text()))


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


@pytest.mark.parametrize("line", re.findall(r"(?m)^tuner (.*)", BLOCKS))
def test_commands(line):
    name, *words = shlex.split(line, comments=True)
    this_gpu = {option.name: "H100" for option in COMMANDS[name].params if option.default is local_gpu}
    COMMANDS[name].make_context(name, list(words), default_map=this_gpu)
    assert all((ROOT / word).exists() for word in words if word.startswith("examples/"))


def test_the_reference_names_every_command():
    assert [name for name in COMMANDS if f"`{name}`" not in (ROOT / "docs/reference.md").read_text()] == []

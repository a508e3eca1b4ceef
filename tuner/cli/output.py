"""How every command prints, writes files and ends.

Results go to standard output and messages to standard error. With `--json`, standard output is exactly one
JSON document, so the text for people goes to standard error too, and no next step is suggested.
"""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

from collectors.io.atomic_write import write_atomically
from collectors.io.json_text import to_json

if TYPE_CHECKING:
    from tuner.cli.next_steps import Step
    from tuner.cli.terminal import Terminal
    from tuner.commands.predict.answers import Answer


def open_terminal(to_stderr: bool) -> "Terminal":
    """Return the terminal for a command's results. Commands pass `to_stderr` their `--json` flag."""
    from tuner.cli.terminal import Terminal

    return Terminal(to_stderr)


def tell(line: str) -> None:
    """Print a message on standard error."""
    open_terminal(to_stderr=True).print(line)


def tell_of_fake_gpu() -> None:
    """Warn that the user's script ran against a stand-in for the GPU, on which no kernel executes."""
    tell("\nNo kernel was run, so your own assertions prove nothing here.")


def tell_warnings(answers: "Iterable[Answer[Any]]") -> None:
    """Print each distinct warning of the answers for some GPUs, and that the script ran on a fake one."""
    warnings = [warning for answer in answers for warning in answer.warnings]
    for warning in dict.fromkeys(warnings):
        tell(warning)
    tell_of_fake_gpu()


def document_for_gpus(records: Sequence[object]) -> dict[str, object]:
    """Return the fields of the first GPU's record, with all the records under `gpus` if there are several."""
    document = dict(vars(records[0]))
    if len(records) > 1:
        document["gpus"] = records
    return document


def write_text(path: Path, text: str) -> None:
    """Write a file in UTF-8, either whole or not at all."""
    write_atomically(path, text.encode())


def print_json(document: object) -> None:
    """Print records, dictionaries and lists as one line of JSON on standard output."""
    print(to_json(document))


def suggest(steps: "Sequence[Step]", to_stderr: bool = False) -> None:
    """Print what to do next, as the last lines of a command."""
    terminal = open_terminal(to_stderr)
    for index, step in enumerate(steps):
        terminal.print(f"Or {step.purpose}:" if index else f"\nNext, {step.purpose}:")
        terminal.code(step.command)


def finish(document: object, as_json: bool, steps: "Sequence[Step]", succeeded: bool = True) -> None:
    """End a command: print `document` as JSON or else the next steps, and exit with 1 unless `succeeded`."""
    if as_json:
        print_json(document)
    else:
        suggest(steps)
    if not succeeded:
        raise typer.Exit(1)

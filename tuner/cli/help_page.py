"""Lays out `--help`: the commands in groups by job, and each command's options in plain words.

The parser's own pages cut summaries short, break flags at hyphens, and show types such as `<int range>`.
Its classes differ between versions of Typer, so they are typed as `Any` here.
"""

import re
from collections.abc import Iterable, Sequence
from enum import Enum
from typing import Any

from typer.core import TyperCommand, TyperGroup

from tuner.cli.layout import GAP, INDENT, prose_lines, wrapped

TERM_WIDTH = 24
"""A longer option has its description on the next line."""


class Command(TyperCommand):
    """A command whose docstring is its summary, then any explanation, then indented examples."""

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        positional = [parameter for parameter in self.params if parameter.param_type_name == "argument"]
        arguments = [_argument_term(parameter) for parameter in positional]
        return [*arguments[:1], "[OPTIONS]", *arguments[1:]]

    def format_help(self, ctx: Any, formatter: Any) -> None:
        self.format_usage(ctx, formatter)
        lines = _docstring_lines(self.help or "", formatter.width)
        _write(formatter, [*lines, *_parameter_lines(ctx, formatter.width)])


class Overview(TyperGroup):
    """The list of commands. Each is under the heading that is its `rich_help_panel`."""

    def format_help(self, ctx: Any, formatter: Any) -> None:
        self.format_usage(ctx, formatter)
        summaries_by_job: dict[str, list[tuple[str, str]]] = {}
        for name, command in self.commands.items():
            summary = (command.help or "").partition("\n")[0]
            summaries_by_job.setdefault(vars(command)["rich_help_panel"], []).append((name, summary))
        lines = _docstring_lines(self.help or "", formatter.width)
        name_width = max(map(len, self.commands))
        for job, summaries in summaries_by_job.items():
            lines += _definition_lines(job, summaries, name_width, formatter.width)
        lines += _parameter_lines(ctx, formatter.width)
        _write(formatter, [*lines, *_docstring_lines(self.epilog or "", formatter.width)])


def _write(formatter: Any, lines: Iterable[str]) -> None:
    formatter.write("".join(f"{line}\n" for line in lines))


def _docstring_lines(text: str, width: int) -> list[str]:
    """Fill each paragraph. One that has an indented line holds commands, and stays as it is."""
    lines = []
    for paragraph in text.split("\n\n"):
        has_commands = re.search(r"(?m)^ ", paragraph)
        filled = paragraph.splitlines() if has_commands else prose_lines(paragraph.replace("\n", " "), width)
        lines += ["", *filled]
    return lines


def _definition_lines(title: str, rows: Sequence[tuple[str, str]], term_width: int, width: int) -> list[str]:
    lines = ["", f"{title}:"] if rows else []
    for term, meaning in rows:
        lead = INDENT + term.ljust(term_width) + GAP
        if len(term) > term_width:
            lines.append(INDENT + term)
            lead = INDENT + " " * term_width + GAP
        lines += wrapped(meaning, width, lead)
    return lines


def _parameter_lines(context: Any, width: int) -> list[str]:
    arguments = []
    options = []
    for parameter in context.command.get_params(context):
        if parameter.param_type_name == "argument":
            arguments.append((_argument_term(parameter), parameter.help))
        else:
            options.append((_option_term(parameter, context), _option_meaning(parameter)))
    term_width = max(len(term) for term, _ in [*arguments, *options] if len(term) <= TERM_WIDTH)
    return [
        *_definition_lines("Arguments", arguments, term_width, width),
        *_definition_lines("Options", options, term_width, width),
    ]


def _argument_term(argument: Any) -> str:
    term: str = argument.metavar or argument.name.upper()
    return term


def _option_term(option: Any, context: Any) -> str:
    """Return an option's flags with a word for its value: its own, its choices, `N`, or else its name."""
    flags = ", ".join([*option.opts, *option.secondary_opts])
    if option.is_flag:
        return flags
    parsers_term, _ = option.get_help_record(context)
    value_type = parsers_term.partition(" ")[2].strip("<>[]")
    if option.metavar or "|" in value_type:
        return f"{flags} {option.metavar or value_type}"
    is_number = value_type.lower().startswith(("int", "float"))
    return f"{flags} {'N' if is_number else option.name.upper()}"


def _option_meaning(option: Any) -> str:
    sentences = [option.help]
    if option.required:
        sentences.append("Required.")
    elif not (option.is_flag or option.default is None or callable(option.default)):
        default = option.default.value if isinstance(option.default, Enum) else option.default
        sentences.append(f"Default: {default:g}." if isinstance(default, float) else f"Default: {default}.")
    if option.envvar:
        sentences.append(f"Or set {option.envvar}.")
    return " ".join(sentences)

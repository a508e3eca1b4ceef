"""Writes commands for the user to copy, out of the words of the command that is running."""

import shlex
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

MODULE_PREFIX = "-m "
"""`main.py` turns `-m NAME` into the name of a script that starts with this."""


@dataclass(frozen=True)
class ScriptCall:
    """The user's script, as they named it, with its arguments."""

    script: Path
    arguments: Sequence[str] = ()

    @property
    def is_python(self) -> bool:
        """Whether Python can run it, which it cannot do with the file of a CUDA or HIP kernel."""
        return self._is_module or self.script.suffix not in (".cu", ".hip", ".toml")

    @property
    def _is_module(self) -> bool:
        return str(self.script).startswith(MODULE_PREFIX)

    def command(self, name: str, *options: object) -> str:
        """Return one of our commands for the script."""
        script = str(self.script)
        program = ["-m", script.removeprefix(MODULE_PREFIX)] if self._is_module else [script]
        return command(name, *program, *options, *_after_dashes(self.arguments))


def command(name: str, *words: object) -> str:
    return shlex.join(["tuner", name, *map(str, words)])


def count_tuner_words(words: Sequence[str]) -> int:
    """Count the words before any `--`. Those after it belong to the user's script."""
    return words.index("--") if "--" in words else len(words)


def given(*flags: str) -> list[str]:
    """Return the words with which the user gave any of some flags. Each of the flags takes a value."""
    words, _ = _split_off(flags)
    return words


def same_command(*added: object, without: Sequence[str] = ()) -> str:
    """Return the running command with further options, and without some flags that take a value."""
    _, kept = _split_off(without)
    script_words = sys.argv[count_tuner_words(sys.argv) + 1 :]
    return shlex.join(["tuner", *kept, *map(str, added), *_after_dashes(script_words)])


def _after_dashes(script_words: Sequence[str]) -> list[str]:
    return ["--", *script_words] if script_words else []


def _split_off(flags: Sequence[str]) -> tuple[list[str], list[str]]:
    """Return the command's own words that belong to some flags, and the others."""
    of_flags: list[str] = []
    others: list[str] = []
    is_value = False
    for word in sys.argv[1 : count_tuner_words(sys.argv)]:
        belongs = is_value or word.partition("=")[0] in flags
        (of_flags if belongs else others).append(word)
        is_value = not is_value and word in flags
    return of_flags, others

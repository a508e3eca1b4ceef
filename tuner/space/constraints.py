"""Conditions that rule configurations out of a space, such as `BLOCK_M * BLOCK_N <= 16384`.

Users give them with `--constraint`. The text is read by a small parser of expressions, and never by `eval`.
"""

from collections.abc import Callable
from dataclasses import dataclass

from collectors.errors import InputError
from collectors.io.expressions import GRAMMAR, MAX_CHARACTERS, parse_expression
from collectors.records.config import Config


@dataclass(frozen=True)
class Constraint:
    """A condition that a configuration must meet to be tried."""

    names: frozenset[str]
    """The tuned parameters that the condition reads."""
    holds: Callable[[Config], bool]


def parse_constraint(text: str, constants: Config | None = None) -> Constraint:
    """Parse a condition, or raise InputError. `constants` gives values to the names that are not tuned."""
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"a constraint has over {MAX_CHARACTERS} characters. Split it into several.")
    expression = parse_expression(text, constants or {})
    if not expression:
        raise InputError(
            f"cannot read the constraint {text!r}. Use {GRAMMAR}, as in 'BLOCK_M * BLOCK_N <= 16384'."
        )

    def holds(config: Config) -> bool:
        try:
            return bool(expression.evaluate(config))
        except ArithmeticError:  # Such as a division by zero, which rules the configuration out.
            return False
        except (TypeError, ValueError):
            raise InputError(f"the constraint {text!r} mixes words and numbers.") from None

    return Constraint(names=expression.names, holds=holds)

"""Conditions on a configuration, such as `BLOCK_M * BLOCK_N <= 16384`."""

from collections.abc import Callable
from dataclasses import dataclass

from collectors.errors import InputError
from collectors.io.expressions import GRAMMAR, MAX_CHARACTERS, parse_expression
from collectors.records.config import Config


@dataclass(frozen=True)
class Constraint:
    names: frozenset[str]
    """The tuned parameters that the condition reads."""
    holds: Callable[[Config], bool]


def parse_constraint(text: str, constants: Config | None = None) -> Constraint:
    """Raises InputError if the text is not a condition. `constants` gives values to untuned names."""
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"a constraint has over {MAX_CHARACTERS} characters. Split it into several.")
    if not (expression := parse_expression(text, constants or {})):
        raise InputError(
            f"cannot read the constraint {text!r}. Use {GRAMMAR}, as in 'BLOCK_M * BLOCK_N <= 16384'."
        )

    def holds(config: Config) -> bool:
        try:
            return bool(expression.evaluate(config))
        except ArithmeticError:
            return False
        except (TypeError, ValueError):
            raise InputError(f"the constraint {text!r} mixes words and numbers.") from None

    return Constraint(expression.names, holds)

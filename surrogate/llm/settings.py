"""The records of which language model a command uses, what it may spend, and what it has spent.

This module imports nothing heavy, so that the command line can use it before any model is called.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class LlmSettings:
    """The user's choice of a language model, and the limits on its use in one command."""

    model: str
    """The model's name, as the library litellm spells it."""
    base_url: str | None = None
    """The address of the user's server, if the model is not at its provider's."""
    max_calls: int = 300
    max_tokens: int = 500_000
    """The limit on tokens sent and received together."""
    max_usd: float = 2.0
    timeout_s: float = 60.0
    """For each try of a call. A call that may give a long reply gets a multiple of it."""
    surrogate: str = "both"
    """Whose forecasts steer a search: `xgboost` (the shipped trees), `llm` or `both`."""
    key_variable: str | None = None
    """The environment variable that holds the key, in place of the provider's usual one."""


@dataclass(frozen=True)
class Spend:
    """The use that a command has made of a language model so far."""

    model: str
    calls: int = 0
    cached_calls: int = 0
    """Cached calls are free, but count towards the call and token limits so that a run is repeatable."""
    tokens: int = 0
    usd: float | None = 0.0
    """None if litellm knows no price for the model."""

    def __str__(self) -> str:
        money = "at an unknown price" if self.usd is None else f"for ${self.usd:.4f}"
        calls = f"{self.calls} calls ({self.cached_calls} cached)"
        return f"{self.model}: {calls}, {self.tokens:,} tokens, {money}."

"""Which language model to use, what it may spend, and what it has."""

from dataclasses import dataclass


@dataclass(frozen=True)
class LlmSettings:
    model: str
    base_url: str | None = None
    max_calls: int = 300
    max_tokens: int = 500_000
    max_usd: float = 2.0
    timeout_s: float = 60.0
    surrogate: str = "both"
    """Whose forecasts steer a search: `xgboost`, `llm` or `both`."""


@dataclass(frozen=True)
class Spend:
    model: str
    calls: int = 0
    cached_calls: int = 0
    """They count towards the limits on calls and tokens, so that a run repeats, but cost nothing."""
    tokens: int = 0
    usd: float | None = 0.0
    """None if litellm knows no price for the model."""

    def __str__(self) -> str:
        money = "at an unknown price" if self.usd is None else f"for ${self.usd:.4f}"
        return (
            f"{self.model}: {self.calls} calls ({self.cached_calls} cached), {self.tokens:,} tokens, {money}."
        )

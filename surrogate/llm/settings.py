"""Which language model to use, its spending limits, and what it has spent."""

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
    key_variable: str | None = None
    """The environment variable that holds the key, in place of the provider's usual one."""


@dataclass(frozen=True)
class Spend:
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

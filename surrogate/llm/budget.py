"""Holds the calls to a language model to the user's limits on calls, tokens and money.

Several calls run at once, and the cost of each is known only when it ends. So a call first *reserves* the
most that it could cost, and gives that back once its real cost has been recorded.
"""

import threading
from dataclasses import replace

from surrogate.llm.settings import LlmSettings, Spend


class LlmBudget:
    """The spending of one client, and its reservations. It may be used from several threads."""

    def __init__(self, settings: LlmSettings, has_price: bool) -> None:
        self._settings = settings
        self._lock = threading.RLock()
        self._reserved_tokens = 0
        self._reserved_usd = 0.0
        self.spend = Spend(settings.model, usd=0.0 if has_price else None)

    def reserve(self, tokens: int, usd: float) -> str | None:
        """Count a call and reserve its cost. If that would break a limit, return the limit's flag instead."""
        with self._lock:
            if self.spend.calls >= self._settings.max_calls:
                return "--llm-calls"
            if self.spend.tokens + self._reserved_tokens + tokens > self._settings.max_tokens:
                return "--llm-tokens"
            if (self.spend.usd or 0.0) + self._reserved_usd + usd > self._settings.max_usd:
                return "--llm-usd"
            self._reserved_tokens += tokens
            self._reserved_usd += usd
            self.record(calls=1)
        return None

    def release(self, tokens: int, usd: float) -> None:
        """Give back what a call had reserved."""
        with self._lock:
            self._reserved_tokens -= tokens
            self._reserved_usd -= usd

    def record(self, calls: int = 0, cached_calls: int = 0, tokens: int = 0, usd: float = 0.0) -> None:
        """Add to what has been spent. The money stays unknown for a model with no price."""
        with self._lock:
            spend = self.spend
            self.spend = replace(
                spend,
                calls=spend.calls + calls,
                cached_calls=spend.cached_calls + cached_calls,
                tokens=spend.tokens + tokens,
                usd=None if spend.usd is None else spend.usd + usd,
            )

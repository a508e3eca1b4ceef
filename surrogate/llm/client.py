"""Calls a language model through litellm, with a cache and spending limits. All use of litellm is here."""

import contextlib
import hashlib
import json
import logging
import math
import os
import re
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from msgspec import convert

from collectors.errors import InputError, RunError
from collectors.io.atomic_write import why_unwritable, write_atomically
from collectors.io.json_text import to_json
from collectors.io.printable import printable, printable_json
from surrogate.llm.keys import NO_KEY, api_key
from surrogate.llm.settings import LlmSettings, Spend

FORMAT = 1
CACHE = Path(".tuner", "llm")
PARALLEL_CALLS, MAX_FAILURES = 4, 4
RETRY_S, MAX_RETRY_S = 1.0, 30.0
FIRST_SERVER_ERROR = 500
THINKING_TOKENS, TOKENS_PER_TIMEOUT = 12_000, 2_000
CHARACTERS_PER_TOKEN, TEMPLATE_TOKENS = 2, 40
"""Overestimates a prompt's tokens, so that the budget reserved for a call is enough."""
TOP_LOGPROBS, MAX_REPLY_CHARACTERS = 20, 100_000
_log = logging.getLogger(__name__)


class MalformedResponse(Exception):
    """The provider's response lacks a choice, its text or the token counts."""


@dataclass(frozen=True)
class Reply:
    text: str
    tokens: int
    first_token: Mapping[str, float] = field(default_factory=dict)
    """The probabilities of the likeliest first tokens, if they were requested and the provider has them."""


class Client:
    """A provider's failure or a spending limit gives a warning and a reply of None. Other errors raise."""

    def __init__(self, settings: LlmSettings, warn: Callable[[str], None]) -> None:
        self.settings, self._warn, self._litellm = settings, warn, _import_litellm()
        self._provider_errors = (*self._litellm.exceptions.LITELLM_EXCEPTION_TYPES, MalformedResponse)
        self._model = self._with_provider(settings.model)
        provider = self._model.partition("/")[0]
        self._key = api_key(settings, provider, self._litellm.openai_compatible_providers)
        self._lock, self._call_slots = threading.RLock(), threading.Semaphore(PARALLEL_CALLS)
        self._warned: set[str] = set()
        self._failures, self._takes_schemas = 0, True
        self._held_tokens, self._held_usd = 0, 0.0
        self._thinking_tokens = 0
        self.spend = Spend(settings.model, usd=None if self._price(1, 1) is None else 0.0)
        if self.spend.usd is None and not settings.base_url:
            self.warn(f"litellm has no price for {settings.model}, so only calls and tokens are limited.")
        self.has_logprobs = self._probe()

    def ask(
        self,
        system: str,
        prompt: str,
        max_tokens: int,
        schema: Mapping[str, Any] | None = None,
        temperature: float = 0,
    ) -> "Future[Reply | None]":
        """Start a call in the background. A reply of one token comes with the probabilities of others."""
        logprobs, max_tokens = self.has_logprobs and max_tokens == 1, max_tokens + self._thinking_tokens
        request = _request(system, prompt, max_tokens, schema, logprobs) | {"temperature": temperature}
        future = Future[Reply | None]()
        prompt_tokens = len(system + prompt) // CHARACTERS_PER_TOKEN + TEMPLATE_TOKENS
        tokens, cached = prompt_tokens + max_tokens, self._cached(request)
        usd = 0.0 if cached else self._price(prompt_tokens, max_tokens) or 0.0
        if not self._reserve(tokens, usd):
            future.set_result(None)
            return future

        def work() -> None:
            try:
                with self._call_slots:
                    reply = cached or self._fetch_or_warn(request)
            except Exception as error:  # A bug: `future.result()` raises it in the caller's thread.
                future.set_exception(error)
                return
            with self._lock:
                self._held_tokens -= tokens
                self._held_usd -= usd
                self._add(cached_calls=bool(cached), tokens=cached.tokens if cached else 0)
            future.set_result(reply)

        threading.Thread(target=work, daemon=True).start()  # A run that has ended does not wait for it.
        return future

    def warn(self, message: str) -> None:
        with self._lock:
            if (message := self._clean(message)) not in self._warned:
                self._warned.add(message)
                self._warn(message)

    def _clean(self, text: str) -> str:
        """Mask secrets, the named key among them, and remove what a terminal would obey."""
        if self._key and self._key != NO_KEY:
            text = text.replace(self._key, "***")
        return scrubbed(printable(text))

    def _probe(self) -> bool:
        """Return whether the provider has log-probabilities. Raises InputError for a wrong model or key."""
        errors = self._litellm.exceptions
        wrong = (errors.AuthenticationError, errors.PermissionDeniedError, errors.NotFoundError)
        refused = (errors.BadRequestError, errors.UnprocessableEntityError)
        for logprobs in (True, False):
            request = _request("Answer with one letter.", "Say A.", 1 if logprobs else 16, None, logprobs)
            self._add(calls=1)
            try:
                reply = self._fetch(request)
                if reply.text.strip():
                    return bool(reply.first_token)
                self._thinking_tokens = THINKING_TOKENS * (not logprobs)  # It had no room to answer.
            except self._provider_errors as error:
                if isinstance(error, refused) and not logprobs and re.search(r"max_\w*tokens", str(error)):
                    self._thinking_tokens = THINKING_TOKENS
                    break
                # litellm has no exception type for a missing key.
                keyless = re.search(r"api[_ ]key|credentials", str(error), re.IGNORECASE)
                if isinstance(error, wrong) or keyless or (isinstance(error, refused) and not logprobs):
                    key = "the provider's key in the environment"
                    key = "its key, which --llm-key-env names" if self._key else key
                    cure = f"Check --llm, --llm-base, and {key}."
                    raise InputError(
                        self._clean(f"{self._model} cannot be used ({_summary(error)}). {cure}")
                    ) from None
                if not isinstance(error, refused):
                    self._note_failure(error)
                    return bool((known := self._cached(request)) and known.first_token)
        return False

    def _reserve(self, tokens: int, usd: float) -> bool:
        settings = self.settings
        with self._lock:
            limits = {
                "--llm-calls": self.spend.calls >= settings.max_calls,
                "--llm-tokens": self.spend.tokens + self._held_tokens + tokens > settings.max_tokens,
                "--llm-usd": (self.spend.usd or 0.0) + self._held_usd + usd > settings.max_usd,
            }
            if reached := next((flag for flag, over in limits.items() if over), None):
                self.warn(f"The language model has reached {reached}. The run goes on without it.")
                return False
            self._held_tokens, self._held_usd = self._held_tokens + tokens, self._held_usd + usd
            self._add(calls=1)
        return True

    def _fetch_or_warn(self, request: dict[str, Any]) -> Reply | None:
        if self._failures >= MAX_FAILURES:
            return None
        try:
            reply, self._failures = self._fetch(request), 0
        except self._provider_errors as error:
            self._note_failure(error)
            return None
        return reply

    def _note_failure(self, error: Exception) -> None:
        with self._lock:
            self._failures += 1
            self.warn(f"A call to the language model failed ({_summary(error)}). The run goes on without it.")

    def _fetch(self, request: dict[str, Any]) -> Reply:
        errors, structured = self._litellm.exceptions, "response_format" in request and self._takes_schemas
        try:
            sent = {name: value for name, value in request.items() if structured or name != "response_format"}
            response = self._complete(sent)
        except (errors.BadRequestError, errors.UnprocessableEntityError):
            if not structured:
                raise
            self._takes_schemas = False
            return self._fetch(request)
        try:
            choice, usage = response.choices[0], response.usage
            text, first_token = _without_thinking(choice.message.content or ""), _first_token(choice)
            tokens = usage.total_tokens or len(json.dumps(request["messages"])) // CHARACTERS_PER_TOKEN
        except (AttributeError, IndexError, TypeError) as error:
            raise MalformedResponse(error) from error
        self._add(tokens=tokens, usd=self._price(usage.prompt_tokens, usage.completion_tokens) or 0.0)
        reply = Reply(self._clean(text), tokens, first_token)
        try:
            write_atomically(
                self._cache_path(request), to_json({"format": FORMAT, **vars(reply)}).encode(), ""
            )
        except RunError as error:
            self.warn(f"The language model's replies are not cached: {why_unwritable(CACHE) or error}")
        return reply

    def _complete(self, request: dict[str, Any]) -> Any:
        """Tries twice. litellm's own retries cover only some providers."""
        errors = self._litellm.exceptions
        passing = (errors.RateLimitError, errors.Timeout, errors.APIConnectionError)
        try:
            return self._send(request)
        except self._provider_errors as error:
            if not (isinstance(error, passing) or getattr(error, "status_code", 0) >= FIRST_SERVER_ERROR):
                raise
            time.sleep(_retry_after_s(error))
            return self._send(request)

    def _send(self, request: dict[str, Any]) -> Any:
        return self._litellm.completion(
            self._model,
            api_base=self.settings.base_url,
            api_key=self._key,
            timeout=self.settings.timeout_s * math.ceil(request["max_tokens"] / TOKENS_PER_TIMEOUT),
            max_retries=0,
            drop_params=True,
            **request,
        )

    def _add(self, **amounts: Any) -> None:
        with self._lock:
            totals = {name: getattr(self.spend, name) for name in amounts}
            sums = {name: total + amounts[name] for name, total in totals.items() if total is not None}
            self.spend = replace(self.spend, **sums)

    def _price(self, prompt_tokens: int, reply_tokens: int) -> float | None:
        try:
            costs = self._litellm.cost_per_token(self._model, prompt_tokens, reply_tokens)
        except Exception as error:  # litellm raises a bare Exception for a model that it does not know.
            _log.debug("No price for %s: %s", self._model, _summary(error))
            return None
        return float(sum(costs)) or None

    def _with_provider(self, name: str) -> str:
        """Add litellm's provider prefix. A user's own server is assumed to speak OpenAI's protocol."""
        if self.settings.base_url and name.partition("/")[0] not in self._litellm.provider_list:
            return f"openai/{name}"
        return name

    def _cache_path(self, request: Mapping[str, Any]) -> Path:
        asked = json.dumps([self._model, self.settings.base_url, request], sort_keys=True)
        return CACHE / f"{hashlib.sha256(asked.encode()).hexdigest()[:32]}.json"

    def _cached(self, request: Mapping[str, Any]) -> Reply | None:
        try:
            stored = printable_json(json.loads(self._cache_path(request).read_bytes()))
            return convert(stored, Reply) if stored["format"] == FORMAT else None
        except (OSError, ValueError, KeyError, TypeError) as error:
            _log.debug("No usable cached reply: %r", error)
            return None


def _request(
    system: str, prompt: str, max_tokens: int, schema: Mapping[str, Any] | None, logprobs: bool
) -> dict[str, Any]:
    messages = [{"role": "system", "content": system}, {"role": "user", "content": prompt}]
    request: dict[str, Any] = {"messages": messages, "max_tokens": max_tokens, "temperature": 0}
    if schema:
        json_schema = {"name": "answer", "schema": schema}
        request["response_format"] = {"type": "json_schema", "json_schema": json_schema}
    return request | ({"logprobs": True, "top_logprobs": TOP_LOGPROBS} if logprobs else {})


def _retry_after_s(error: Exception) -> float:
    asked = (getattr(error, "litellm_response_headers", None) or {}).get("retry-after", "")
    return min(float(asked), MAX_RETRY_S) if re.fullmatch(r"\d+(\.\d+)?", asked) else RETRY_S


def _without_thinking(text: str) -> str:
    """Open models write their reasoning into the reply, and may run out of tokens within it."""
    return text.rpartition("</think>")[2].partition("<think>")[0][:MAX_REPLY_CHARACTERS]


def _first_token(choice: Any) -> dict[str, float]:
    content = getattr(getattr(choice, "logprobs", None), "content", None)
    likeliest = content[0].top_logprobs if content else []
    return {printable(entry.token): math.exp(min(entry.logprob, 0.0)) for entry in likeliest}


def json_in(text: str) -> Any:
    """The first JSON object in a reply, which may have prose or a code fence round it, or else `{}`."""
    for start in [match.start() for match in re.finditer("{", text)][:8]:
        with contextlib.suppress(ValueError, RecursionError):
            return printable_json(json.JSONDecoder().raw_decode(text, start)[0])
    return {}


def scrubbed(text: str) -> str:
    """Mask the environment's secrets, anything that looks like an API key, and credentials in URLs."""
    for name, value in os.environ.items():
        if re.search("KEY|TOKEN|SECRET|PASSWORD", name) and len(value) >= 8:
            text = text.replace(value, "***")
    text = re.sub(r"(?<=://)[^/\s@]+@|(?<=[?&]key=)[^\s&'\"]+", "***", text)
    return re.sub(r"\bsk-[\w*.-]+|(?<=Bearer )\S+", "***", text)


def _summary(error: Exception) -> str:
    first_line = scrubbed(str(error)).strip().partition("\n")[0]
    cause = re.sub(r"^(?:litellm\.\w+: |\w+(?:Error|Exception)(?::| -) )+", "", first_line)
    return f"{type(error).__name__}: {cause[:200]}"


def _import_litellm() -> Any:
    """Import litellm without letting it fetch its own lists, read `.env` or print to standard output."""
    os.environ["LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS"] = "True"  # It is read at a call, so it must stay.
    before = dict(os.environ)
    os.environ.update(LITELLM_LOCAL_MODEL_COST_MAP="True", LITELLM_MODE="PRODUCTION")
    try:
        import litellm
    except ImportError:
        raise InputError("--llm needs litellm. Run: pip install 'tuner[llm]'") from None
    finally:
        for name in os.environ.keys() - before.keys():  # The user's script must not inherit them.
            del os.environ[name]
    litellm.suppress_debug_info = True
    logging.getLogger("LiteLLM").disabled = True
    return litellm

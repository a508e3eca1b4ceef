"""Decides which key a language model's server is sent. A provider's key goes to that provider alone."""

import os
from collections.abc import Collection
from urllib.parse import urlsplit

from collectors.errors import InputError
from surrogate.llm.settings import LlmSettings

NO_KEY = "none"
"""Stands in for a key, since litellm would otherwise take the provider's from the environment."""
_DOMAINS = {
    "openai": "api.openai.com",
    "anthropic": "api.anthropic.com",
    "azure": "openai.azure.com",
    "gemini": "generativelanguage.googleapis.com",
}
_KEYED_PROVIDERS = ("openai", "anthropic", "gemini", "ollama", "ollama_chat")
"""These use no credential but a key. Others sign a request with those of a cloud account."""


def api_key(settings: LlmSettings, provider: str, like_openai: Collection[str]) -> str | None:
    """Return the key to send, or None if litellm is to find the provider's own. Raises InputError."""
    if settings.key_variable and not os.environ.get(settings.key_variable):
        raise InputError(
            "the variable that --llm-key-env names is not set. Give its name, and not the key itself."
        )
    named_key = os.environ[settings.key_variable] if settings.key_variable else None
    if not settings.base_url or _is_providers_own(settings.base_url, provider):
        return named_key
    if provider not in (*_KEYED_PROVIDERS, *like_openai):
        raise InputError(
            f"--llm-base would be sent your credentials for {provider}. "
            "Drop it, and give the address in that provider's own variable."
        )
    return named_key or NO_KEY


def _is_providers_own(url: str, provider: str) -> bool:
    parts = urlsplit(url)
    domain = _DOMAINS.get(provider)
    return bool(domain and parts.scheme == "https" and f".{parts.hostname}".endswith(f".{domain}"))

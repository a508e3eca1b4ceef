"""Decides which API key a language model's server is sent, and masks keys in text.

The library litellm would send a provider's key from the environment to whichever address it is given. Here
that key goes to its provider alone. Any other server gets the key that the user names with `--llm-key-env`,
or none.
"""

import os
import re
from collections.abc import Collection
from urllib.parse import urlsplit

from collectors.errors import InputError
from surrogate.llm.settings import LlmSettings

NO_KEY = "none"
"""Stands in for a key, since litellm would otherwise take the provider's from the environment."""
MASK = "***"
MIN_SECRET_LENGTH = 8
_PROVIDER_DOMAINS = {
    "openai": "api.openai.com",
    "anthropic": "api.anthropic.com",
    "azure": "openai.azure.com",
    "gemini": "generativelanguage.googleapis.com",
}
_KEYED_PROVIDERS = ("openai", "anthropic", "gemini", "ollama", "ollama_chat")
"""The providers that use no credential but a key. Others sign a request with those of a cloud account."""
_SECRET_VARIABLE = re.compile("KEY|TOKEN|SECRET|PASSWORD")
_URL_CREDENTIALS = re.compile(r"(?<=://)[^/\s@]+@|(?<=[?&]key=)[^\s&'\"]+")
"""The `user:password@` of a URL, or the value of its parameter `key`."""
_API_KEY = re.compile(r"\bsk-[\w*.-]+|(?<=Bearer )\S+")


def api_key(settings: LlmSettings, provider: str, like_openai: Collection[str]) -> str | None:
    """Return the key to send, or None if litellm is to find the provider's key in the environment.

    `like_openai` names the further providers that speak OpenAI's protocol, and so use only a key. Raises
    InputError if the named variable is not set, or if a user's server would be sent cloud credentials.
    """
    named_key = None
    if settings.key_variable:
        named_key = os.environ.get(settings.key_variable)
        if not named_key:
            raise InputError(
                "the variable that --llm-key-env names is not set. Give its name, and not the key itself."
            )
    if not settings.base_url or _belongs_to_provider(settings.base_url, provider):
        return named_key
    if provider not in _KEYED_PROVIDERS and provider not in like_openai:
        raise InputError(
            f"--llm-base would be sent your credentials for {provider}. "
            "Drop it, and give the address in that provider's own variable."
        )
    return named_key or NO_KEY


def _belongs_to_provider(url: str, provider: str) -> bool:
    """Return whether a URL is HTTPS, and at the provider's domain or a subdomain of it."""
    domain = _PROVIDER_DOMAINS.get(provider)
    parts = urlsplit(url)
    if not domain or parts.scheme != "https":
        return False
    return f".{parts.hostname}".endswith(f".{domain}")


def mask_secrets(text: str) -> str:
    """Mask the environment's secrets, credentials in URLs, and anything that looks like an API key."""
    for name, value in os.environ.items():
        if _SECRET_VARIABLE.search(name) and len(value) >= MIN_SECRET_LENGTH:
            text = text.replace(value, MASK)
    text = _URL_CREDENTIALS.sub(MASK, text)
    return _API_KEY.sub(MASK, text)

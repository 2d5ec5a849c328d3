"""Where an endpoint is, which key is meant for it, and what it may be called in a record."""

import os
import re
from base64 import b64encode
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.util import find_spec
from numbers import Real
from urllib.parse import SplitResult, parse_qsl, unquote, urlsplit

from tokenglass.base.addresses import is_loopback
from tokenglass.base.errors import InputError
from tokenglass.base.notices import announce
from tokenglass.remote.keys import MASK, STRETCH, Keys

CHAT, COMPLETIONS, RESPONSES, MESSAGES = "chat/completions", "completions", "responses", "messages"
OLLAMA_CHAT, OLLAMA_GENERATE = "/api/chat", "/api/generate"  # a route with a slash lies beside /v1, not under it
OPENAI, OPENROUTER = "api.openai.com", "openrouter.ai"
OWN_KEYS = {OPENAI: "OPENAI_API_KEY", OPENROUTER: "OPENROUTER_API_KEY"}  # each goes to its own host, over HTTPS
TIMEOUT, LONGEST_TIMEOUT, LONGEST_URL = 120.0, 86_400, 8192
SECRET_NAME = re.compile(r"(?i)(^|[-_]|api)(key|token|secret|password|sig|signature|auth|authorization|code)$")
_LIKE_A_KEY = re.compile(r"sk[-_][\w-]{5,}|(?=.*\d)(?=.*[A-Za-z])[\w-]*\w{20}[\w-]*")
_EXAMPLE = "Give one such as http://localhost:8080/v1."


@dataclass(frozen=True)
class Endpoint:
    name: str  # the URL, less anything that may be a key
    host: str
    timeout: float
    keys: Keys
    base: str = field(repr=False)
    query: str = field(repr=False)
    authorization: str | None = field(repr=False)

    def url(self, route: str, query: str = "") -> str:
        query = "&".join(filter(None, (self.query, query)))
        path = self.base.removesuffix("/v1") + route if route.startswith("/") else f"{self.base}/{route}"
        return path + (f"?{query}" if query else "")

    def proxy(self) -> str | None:
        """The proxy that the environment names for this host."""
        from urllib.request import getproxies, proxy_bypass

        if is_loopback(self.host) or proxy_bypass(self.host):
            return None
        found = getproxies().get(self.base.partition(":")[0]) or getproxies().get("all")
        found = f"http://{found}" if found and "://" not in found else found
        usable = ("http://", "https://", *(("socks5://", "socks5h://") if find_spec("socksio") else ()))
        if found and not found.lower().startswith(usable):
            raise InputError("The environment names a proxy that is not HTTP. Unset it, or for SOCKS5 install socksio.")
        return found


def _parsed(url: str) -> SplitResult:
    """Check and split a URL. No message repeats it, since it may hold a key."""
    if not isinstance(url, str) or len(url) > LONGEST_URL or not re.fullmatch("[!-~]+", url.strip()):
        raise InputError(f"The endpoint must be a URL of at most {LONGEST_URL:,} plain characters. {_EXAMPLE}")
    with suppress(ValueError):
        parts = urlsplit(url.strip())
        # An @ past the host shows a password with a bare / or # in it, whose start would be taken for the host.
        whole = parts.port != 0 and not parts.fragment and not re.search("[^/]@", parts.path)
        if whole and parts.scheme in ("http", "https") and re.fullmatch(r"[\w.:-]+", parts.hostname or ""):
            return parts
    raise InputError(f"The endpoint is not an http or https URL. {_EXAMPLE}")


def _key_in(variable: str) -> str:
    """Read a key. No message repeats an unset name, which may be the key itself."""
    key = os.environ.get(variable, "").strip() if isinstance(variable, str) and variable.isidentifier() else ""
    if not key:
        raise InputError(
            "The environment variable that --key-env names (in Python, key_env=) is not set. "
            "Give the variable's name, not the key, and export it."
        )
    if not re.fullmatch("[!-~]+", key):
        raise InputError(f"The key in {variable} holds a space or a character that a header cannot carry. Mend it.")
    return key


def secrets_in_query(query: str) -> list[str]:
    pairs = parse_qsl(query.replace("+", "%2B"), keep_blank_values=True)
    return [value or name for name, value in pairs if SECRET_NAME.search(name) or len(value or name) > STRETCH + 2]


def endpoint_at(url: str, key_env: str | None = None, timeout: float | None = None, *, lend: bool = True) -> Endpoint:
    """Resolve a URL and its key. Without `lend`, a provider's own variable is read only if `key_env` names it."""
    parts, timeout = _parsed(url), TIMEOUT if timeout is None else timeout
    if isinstance(timeout, bool) or not isinstance(timeout, Real) or not 0 < float(timeout) <= LONGEST_TIMEOUT:
        raise InputError(f"timeout cannot be {timeout!r:.80}. Give seconds, above 0 and up to {LONGEST_TIMEOUT:,}.")
    host, authorization = parts.hostname or "", None
    path = re.sub("(/chat)?/completions$", "", parts.path.rstrip("/")) or "/v1"
    secrets = [*secrets_in_query(parts.query), *filter(_LIKE_A_KEY.fullmatch, path.split("/"))]
    if parts.username or parts.password:
        if key_env is not None:
            raise InputError("The endpoint's URL holds a password, and --key-env names a key. Use one of them.")
        user, password = unquote(parts.username or ""), unquote(parts.password or "")
        secrets += [password or user, b64encode(f"{user}:{password}".encode()).decode()]
        authorization = f"Basic {secrets[-1]}"
    elif key_env is None and lend and parts.scheme == "https" and os.environ.get(OWN_KEYS.get(host, ""), "").strip():
        key_env = OWN_KEYS[host]
    if key_env is not None:
        secrets.append(_key_in(key_env))
        authorization = f"Bearer {secrets[-1]}"
    keys, origin = Keys().adding(secrets), f"{parts.scheme}://{parts.netloc.rpartition('@')[2].lower()}"
    name = origin + "/".join(MASK if part in secrets else keys.hidden(part) for part in path.split("/"))
    if secrets and parts.scheme == "http" and not is_loopback(host):
        announce(f"The key travels to {name} unencrypted. Use https if the endpoint offers it.")
    return Endpoint(name, host, float(timeout), keys, origin + path, parts.query, authorization)

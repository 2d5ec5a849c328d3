"""Keeping an application's requests away from real providers: its clients' variables, and a guard behind them."""

import os

UNUSED_KEY = "unused"
HOSTS = (  # and any name below them
    *("openai.com", "openai.azure.com", "services.ai.azure.com", "anthropic.com", "ollama.com", "openrouter.ai"),
    *("generativelanguage.googleapis.com", "aiplatform.googleapis.com", "api.mistral.ai", "api.groq.com"),
    *("api.together.xyz", "api.together.ai", "api.deepseek.com", "api.x.ai", "api.cohere.com", "api.cohere.ai"),
    *("api.fireworks.ai", "api.perplexity.ai", "api.cerebras.ai", "router.huggingface.co"),
)


def addresses(url: str) -> dict[str, str]:
    """Return the variables that the SDKs, LangChain, LiteLLM and pydantic-ai read a base URL from."""
    versioned = dict.fromkeys(("OPENAI_BASE_URL", "OPENAI_API_BASE", "OLLAMA_BASE_URL"), f"{url}/v1")
    plain = "ANTHROPIC_BASE_URL", "ANTHROPIC_API_URL", "ANTHROPIC_API_BASE", "OLLAMA_HOST", "OLLAMA_API_BASE"
    return versioned | dict.fromkeys(plain, url)


def environment_for(url: str) -> dict[str, str]:
    """Point the clients at `url`, and take their real keys away. No proxy may carry a request past the guard."""
    keys = dict.fromkeys(("OPENAI_API_KEY", "ANTHROPIC_API_KEY"), UNUSED_KEY)
    direct = ",".join(filter(None, [os.environ.get("no_proxy") or os.environ.get("NO_PROXY"), "127.0.0.1", *HOSTS]))
    kept = {name: value for name, value in os.environ.items() if name not in ("ANTHROPIC_AUTH_TOKEN", "OLLAMA_API_KEY")}
    quiet = {"OPENAI_AGENTS_DISABLE_TRACING": "1"}  # it would upload each trace
    return kept | addresses(url) | keys | quiet | dict.fromkeys(("no_proxy", "NO_PROXY"), direct)


def is_provider(host: object) -> bool:
    name = "." + (host.decode(errors="replace") if isinstance(host, bytes) else str(host)).lower().rstrip(".")
    return name.endswith(tuple(f".{one}" for one in HOSTS)) or name.startswith(".bedrock-runtime.")

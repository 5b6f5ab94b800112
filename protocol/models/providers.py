"""The providers of models: their addresses, their keys and their small models."""

from typing import NamedTuple


class Provider(NamedTuple):
    host: str
    version: str = "/v1"  # The path of its API.
    keys: tuple[str, ...] = ()  # The variables that hold its key, where they are looked for without being named.
    family: str | None = None  # How its models' names begin.
    small_model: str | None = None  # A cheap one that is good enough to judge.
    url_variable: str | None = None  # It moves `host`.
    chat_path: str | None = None  # Where it speaks Chat Completions, if not at `version`.

    @property
    def url(self) -> str:
        return self.host + self.version


_GOOGLE = Provider(
    "https://generativelanguage.googleapis.com",
    "/v1beta",
    ("GEMINI_API_KEY", "GOOGLE_GENERATIVE_AI_API_KEY"),
    family="gemini",
    small_model="gemini-3.8-flash",
    url_variable="GOOGLE_GEMINI_BASE_URL",
    chat_path="/v1beta/openai",
)
# Those that the relay can stand in for.
PROVIDERS = {
    "openai": Provider("https://api.openai.com/v1", "", ("OPENAI_API_KEY",), "gpt", "gpt-6-luna", "OPENAI_BASE_URL"),
    "anthropic": Provider(
        "https://api.anthropic.com",
        keys=("ANTHROPIC_API_KEY", "ANTHROPIC_OAUTH_TOKEN"),
        family="claude",
        small_model="claude-haiku-4-5",
        url_variable="ANTHROPIC_BASE_URL",
    ),
    "openrouter": Provider("https://openrouter.ai/api", keys=("OPENROUTER_API_KEY",), small_model="openai/gpt-6-luna"),
    "google": _GOOGLE,
    "gemini": _GOOGLE._replace(keys=_GOOGLE.keys[:1]),
    "cerebras": Provider("https://api.cerebras.ai", small_model="gpt-oss-120b"),
    "chatgpt": Provider("https://chatgpt.com", "/backend-api/codex"),
    "deepseek": Provider("https://api.deepseek.com"),
    "groq": Provider("https://api.groq.com/openai", small_model="openai/gpt-oss-120b"),
    "xai": Provider("https://api.x.ai"),
}
ANY_KEY = tuple(dict.fromkeys(name for provider in PROVIDERS.values() for name in provider.keys))


def keys_of(provider: str) -> tuple[str, ...]:
    known = PROVIDERS[provider].keys if provider in PROVIDERS else ()
    return known or (f"{provider.upper().replace('-', '_')}_API_KEY",)


def maker_of(model: str) -> str | None:
    """The provider that alone serves it, by its name. Anybody may serve OpenAI's open models."""
    name = model.rpartition("/")[2].lower()
    makers = (maker for maker, each in PROVIDERS.items() if each.family and name.startswith(f"{each.family}-"))
    return None if name.startswith("gpt-oss") else next(makers, None)

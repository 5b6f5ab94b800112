"""`model_pin`: the one model that a target may be served, and the route to it."""

import re
from typing import Literal

from protocol.config.models import check_url
from protocol.files.decoding import Table, Text

Route = Literal["litellm", "openrouter", "anthropic"]


_DATE = re.compile(r"-\d{4}-?\d\d-?\d\d$")
_LONG_CONTEXT = "[1m]"  # Claude Code's way to ask for a larger context. It is no part of the model's name.
_PROVIDER_SLUGS = {"Google": "google-vertex"}  # Where OpenRouter's title and slug differ in more than spelling.


class ModelPin(Table, frozen=True, kw_only=True):
    route: Route
    model: Text
    providers: tuple[Text, ...] = ()
    allow_fallbacks: bool = False
    data_policy: Literal["allow", "deny", "zdr"] | None = None
    attest: Literal["full", "model"] = "full"
    on_mismatch: Literal["hold", "fail-run"] = "hold"
    accept_served: tuple[Text, ...] = ()
    gateway_model: Text | None = None
    gateway_url: str | None = None

    def __post_init__(self) -> None:
        check_url(self.gateway_url, "gateway_url")
        if self.allow_fallbacks:
            raise ValueError("`allow_fallbacks` can only be false: a fallback is another model")
        if self.route == "openrouter" and not self.providers:
            raise ValueError('the openrouter route needs `providers`, such as ["deepinfra"]')
        if self.route != "openrouter" and (self.providers or self.data_policy):
            raise ValueError("`providers` and `data_policy` can only be enforced on the openrouter route")
        if self.route != "litellm" and (self.gateway_model or self.gateway_url):
            raise ValueError("`gateway_model` and `gateway_url` are for the litellm route")

    @property
    def attests_provider(self) -> bool:
        return self.route == "openrouter" and self.attest == "full"

    def request_fields(self) -> dict[str, object]:
        """What every request to the model says, whatever the agent put there."""
        if self.route != "openrouter":
            return {"model": self.gateway_model or self._bare(self.model).removesuffix(_LONG_CONTEXT)}
        routing: dict[str, object] = {"order": self.providers, "only": self.providers, "allow_fallbacks": False}
        if self.data_policy:
            routing |= {"zdr": True} if self.data_policy == "zdr" else {"data_collection": self.data_policy}
        return {"model": self.model.removesuffix(_LONG_CONTEXT), "provider": routing}

    def mismatch(self, model: str | None, provider: str | None) -> str | None:
        """What is wrong with a response that names these, if anything. One that names none is not judged here."""
        if model and not self._accepts_model(model):
            return f"the model is pinned to {self.model}, but {model} answered"
        if provider and self.attests_provider and not self._accepts_provider(provider):
            return f"the provider is pinned to {' or '.join(self.providers)}, but {provider} answered"
        return None

    def missing(self, model: str | None, provider: str | None) -> str | None:
        what = "model" if not model else "provider" if self.attests_provider and not provider else None
        return what and f"the model is pinned to {self.model}, but a response did not name its {what}"

    def _accepts_model(self, served: str) -> bool:
        pinned, name = (self._bare(model).removesuffix(_LONG_CONTEXT) for model in (self.model, served))
        if self.route == "litellm":  # A deployment's name starts with its provider, as in openai/gpt-5.5.
            name = name if name.count("/") <= pinned.count("/") else name.partition("/")[2]
        undated = name if _DATE.search(pinned) else _DATE.sub("", name)
        if self.route == "openrouter":  # It answers for claude-sonnet-4.6 as claude-4.6-sonnet.
            pinned, undated = ("-".join(sorted(re.split("[-/]", model))) for model in (pinned, undated))
        return undated == pinned or not {served, self._bare(served), name}.isdisjoint(self.accept_served)

    def _accepts_provider(self, served: str) -> bool:
        """A request names a provider by its slug, such as `z-ai/fp8`, and a response by its title, such as `Z.AI`."""
        slug = _PROVIDER_SLUGS.get(served, served)
        return served in self.accept_served or _letters(slug) in {_letters(p.split("/")[0]) for p in self.providers}

    def _bare(self, model: str) -> str:
        return model.removeprefix(f"{self.route}/")


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()

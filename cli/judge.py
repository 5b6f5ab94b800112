"""The judge model. Only this process calls it, so its key never reaches the daemon."""

import json
import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import trio

from protocol.config import Config
from protocol.errors import InputError
from protocol.prices import Price, price
from protocol.redaction import Redactor
from protocol.replies import unwrapped
from protocol.trees import digest

if TYPE_CHECKING:
    from protocol.model_api import ModelApi

MAX_SECTION_CHARS = 32_000
RETRIES = 4
TIMEOUT_SECONDS = 180


class Judge:
    def __init__(self, model: str, base_url: str, api_key: str | None, prices: Mapping[str, Price]) -> None:
        self.model = model
        self.base_url = base_url
        self.secrets = {"JUDGE_API_KEY": api_key} if api_key else {}
        self.redactor = Redactor(self.secrets)  # The engine gives it one that knows the agents' secrets too.
        self.retries, self.timeout = RETRIES, TIMEOUT_SECONDS
        self._prices = prices
        self._api: ModelApi | None = None

    def messages(
        self,
        instructions: str,
        sections: Mapping[str, str],
        omitted: Sequence[str] = (),
        limit: int = MAX_SECTION_CHARS,
    ) -> tuple[list[dict[str, str]], str | None]:
        """A request, redacted and capped, and what was cut from it. The judge is told that too."""
        fence = digest(dict(sections))[:8]  # The work cannot hold the fence that is made from it.
        cuts, parts = list(omitted), []
        for title, raw in sections.items():
            text, cut = shortened(self.redactor.text(raw), title, limit)
            cuts += filter(None, [cut])
            parts.append(f"The {title}:\n<data-{fence}>\n{text}\n</data-{fence}>")
        cut = "; ".join(cuts) or None
        if cut:
            parts.append(f"Your input was truncated. This was cut from it, and the agent did not omit it: {cut}.")
        return [{"role": "system", "content": instructions}, {"role": "user", "content": "\n\n".join(parts)}], cut

    async def ask(self, messages: Sequence[dict[str, str]], costs: list[float | None]) -> str:
        """One completion. Its cost, None if unknown, is added to `costs`."""
        from protocol.model_api import ModelApi

        self._api = self._api or ModelApi(
            self.base_url, self.secrets.get("JUDGE_API_KEY"), timeout=self.timeout, retries=self.retries
        )
        answer = await self._api.chat(self.model, messages)
        with trio.CancelScope(shield=True):
            models = (answer.model, self.model)
            cost = await trio.to_thread.run_sync(price, answer.usage, models, self._prices) if answer.usage else None
        costs.append(cost.usd if cost else None)
        return answer.text


def shortened(text: str, title: str, limit: int) -> tuple[str, str | None]:
    """Redacted text without its middle, if it is over the limit, and words for what was cut."""
    if len(text) <= limit:
        return text, None
    cut = f"{len(text) - limit:,} of {len(text):,} characters, in the middle of the {title}"
    return f"{text[: limit // 2]}\n[cut: {cut}]\n{text[-limit // 2 :]}", cut


def json_reply(reply: str) -> dict[str, Any] | None:
    """The one JSON object that a reply is, bare or in a code fence. Prose around it makes it none."""
    try:
        found = json.loads(unwrapped(reply))
    except (ValueError, RecursionError):
        return None
    return {key.lower(): value for key, value in found.items()} if isinstance(found, dict) else None


def find_judge(config: Config, chosen: str | None) -> Judge:
    api = config.model_api
    model = chosen or config.eval.judge_model or (api.chat_model if api else None)
    if model is None:
        raise InputError(
            "there are judge graders and no judge model. Pass --judge MODEL, which uses your OPENAI_API_KEY or "
            "ANTHROPIC_API_KEY, or set [model_api] chat_model in the config"
        )
    return Judge(model, *find_endpoint(config, model, "the judge", config.eval.read_key()), config.budget.prices)


def find_endpoint(config: Config, model: str, role: str, own_key: str | None = None) -> tuple[str, str | None]:
    """The base URL that serves `model`, and the key for it."""
    if api := config.model_api:
        return api.base_url, own_key or api.read_key()
    # The model's name picks the provider, so that a key is only ever sent to its own.
    if model.lower().startswith("claude"):
        variable = "ANTHROPIC_API_KEY"
        base_url = (os.environ.get("ANTHROPIC_BASE_URL") or "https://api.anthropic.com").rstrip("/") + "/v1"
    else:
        variable, base_url = "OPENAI_API_KEY", os.environ.get("OPENAI_BASE_URL") or "https://api.openai.com/v1"
    key = own_key or os.environ.get(variable, "").strip()
    if not key:
        raise InputError(
            f"{role} {model} needs {variable} in your shell (a subscription token will not do), "
            "or [model_api] in the config"
        )
    return base_url, key

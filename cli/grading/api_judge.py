"""A judge on an OpenAI-compatible endpoint. Only this process calls it, so its key never reaches the daemon."""

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING

import trio

from cli.budget import Account
from cli.grading.judge import Judge, JudgeReply, Schema
from protocol.errors import ModelApiError
from protocol.models.prices import Price
from protocol.models.questions import Question

if TYPE_CHECKING:
    from protocol.models.api import ModelApi

MOST_CHARS_A_TOKEN = 8
LEAST_CONTEXT_TOKENS = 2048


class ApiJudge(Judge):
    def __init__(self, model: str, base_url: str, api_key: str | None, prices: Mapping[str, Price]) -> None:
        super().__init__(model, base_url, {"JUDGE_API_KEY": api_key} if api_key else {})
        self._prices = prices
        # With images and without. A client gives up the schema once it is refused, and images are refused alike.
        self._apis: dict[bool, ModelApi] = {}

    async def _send(self, question: Question, schema: Schema | None, account: Account) -> JudgeReply:
        from protocol.models.api import ModelApi

        if (has_images := bool(question.images)) not in self._apis:
            key = self.secrets.get("JUDGE_API_KEY")
            self._apis[has_images] = ModelApi(self.place, key, timeout=self.timeout, retries=self.retries)
        messages = [{"role": "system", "content": question.instructions}, {"role": "user", "content": _parts(question)}]
        answer = await self._apis[has_images].chat(self.model, messages, schema=schema)
        with trio.CancelScope(shield=True):
            account.charge(await trio.to_thread.run_sync(answer.cost, self.model, self.place, self._prices))
        if answer.usage:
            _check_read_whole(question, answer.usage.tokens_in)
        if answer.refusal is not None or answer.is_cut_off:
            return JudgeReply(lack="refusals" if answer.refusal else "cut off at its token cap")
        return JudgeReply(answer.text)


def _parts(question: Question) -> object:
    if not question.images:
        return question.text
    urls = (f"data:image/{image.kind};base64,{image.encoded}" for image in question.images)
    images = ({"type": "image_url", "image_url": {"url": url}} for url in urls)
    return [{"type": "text", "text": question.context}, *images, {"type": "text", "text": question.ending}]


def _check_read_whole(question: Question, tokens_in: int) -> None:
    """Ollama silently drops what its context cannot hold. A run of one character takes few tokens anywhere."""
    chars = len(re.sub(r"(.)\1+", r"\1", question.instructions + question.text))
    if chars > 6 * LEAST_CONTEXT_TOKENS and tokens_in < chars / MOST_CHARS_A_TOKEN:
        raise ModelApiError(
            f"it read only {tokens_in:,} tokens of {chars:,} characters, so its context is too small; "
            "on Ollama, raise OLLAMA_CONTEXT_LENGTH",
            "setup",
        )

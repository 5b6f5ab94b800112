"""The actor that embeds skills and queries."""

import math
from array import array
from functools import partial
from typing import TYPE_CHECKING

import msgspec

from actors.messages import Count, Embed
from actors.model_calls.circuit_breaker import CircuitBreaker, Health, ModelAnswer, ModelCall
from actors.model_calls.rate_limit import INDEXING, SEARCHING, RateLimit
from actors.runtime.context import Context
from actors.runtime.mail import Envelope
from actors.runtime.supervisor import Ready
from protocol.errors import DaemonError, HarnessError, ModelApiError
from protocol.records import Usage
from protocol.secrets.redaction import Redactor

if TYPE_CHECKING:
    from protocol.models.api import ModelApi

ENDPOINT = "embeddings"
MAX_TEXT_BYTES = 8000  # Under the 8,192 tokens that hosted models take, whatever the text.


class _Embedding(msgspec.Struct):
    embedding: list[float]
    index: int = 0


class _Usage(msgspec.Struct):
    prompt_tokens: int | None = None


class _Reply(msgspec.Struct):
    data: list[_Embedding]
    usage: _Usage | None = None


async def run(context: Context, rate_limit: RateLimit, health: Health, ready: Ready) -> None:
    async def probe() -> list[bytes]:
        return await line.attempt(_call(context, Embed(("ready",), context.config.utility.timeout_seconds), "probe"))

    async def answer(envelope: Envelope) -> object:
        request = envelope.request
        if isinstance(request, Embed):
            try:
                return await line.call(_call(context, request, "index" if request.background else "search"))
            except HarnessError:
                if request.background:  # The index counts the searches itself, since it knows which went without.
                    context.post.tell(Count("degraded", ("skills_not_embedded",)))
                raise
        (vector,) = await probe()
        return f"a vector of {len(vector) // 4:,} dimensions"

    line = CircuitBreaker(context, rate_limit, health, ENDPOINT)
    ready()
    await line.run(probe, partial(context.post.mailbox("embeddings").serve, answer))


def _call(context: Context, request: Embed, use: str) -> ModelCall[list[bytes]]:
    model = context.config.embedding_model
    if not model:
        raise DaemonError("there is no embedding model")

    async def send(api: "ModelApi", redactor: Redactor) -> ModelAnswer[list[bytes]]:
        texts = [redactor.text(text, MAX_TEXT_BYTES) for text in request.texts]
        reply = await api.post(ENDPOINT, {"model": model, "input": texts}, _Reply)
        tokens = reply.usage and reply.usage.prompt_tokens
        return ModelAnswer(_vectors(reply, len(texts), api.base_url), Usage(input=tokens) if tokens else None)

    estimate = Usage(input=sum(min(len(text), MAX_TEXT_BYTES) // 3 + 1 for text in request.texts))
    share = INDEXING if request.background else SEARCHING
    # A search has a ranking without the vector, so it waits only a little for its turn.
    patience = 60 if request.background else request.seconds / 2
    return ModelCall(use, model, send, estimate, request.seconds, share, patience)


def _vectors(reply: _Reply, wanted: int, base_url: str) -> list[bytes]:
    vectors = [array("f", item.embedding) for item in sorted(reply.data, key=lambda item: item.index)]
    if len(vectors) != wanted:
        problem = f"{len(vectors)} vectors for {wanted} texts"
    elif len({len(vector) for vector in vectors}) > 1:
        problem = "vectors of different lengths"
    elif not all(any(vector) and math.isfinite(sum(vector)) for vector in vectors):
        problem = "a vector that is empty, all zeros or not finite"
    else:
        return [vector.tobytes() for vector in vectors]
    raise ModelApiError(f"{base_url}/{ENDPOINT} gave {problem}", "transport")

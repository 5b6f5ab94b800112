"""The actor that embeds skills and queries."""

from array import array

import msgspec

from actors.context import Context
from actors.mail import Envelope
from actors.supervisor import Ready
from protocol.errors import DaemonError
from protocol.redaction import Redactor


class _Embedding(msgspec.Struct):
    index: int
    embedding: list[float]


class _Reply(msgspec.Struct):
    data: list[_Embedding]


async def run(context: Context, ready: Ready) -> None:
    async def embed(envelope: Envelope) -> list[bytes]:
        from protocol.model_api import ModelApi

        config, request = context.config.model_api, envelope.request
        if config is None or config.embedding_model is None:
            raise DaemonError("there is no embedding model")
        body = {"model": config.embedding_model, "input": [Redactor().text(text) for text in request.texts]}
        async with ModelApi(config.base_url, config.read_key(), timeout=request.seconds, retries=0) as api:
            reply = await api.post("embeddings", body, _Reply)
        return [array("f", item.embedding).tobytes() for item in sorted(reply.data, key=lambda item: item.index)]

    ready()
    await context.post.mailbox("embeddings").serve(embed)

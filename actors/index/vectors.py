"""Gets vectors: from the store's cache where it has them, else from the embedding model."""

import random
from collections.abc import Sequence
from typing import Protocol, TypeVar

import trio

from actors.messages import Embed
from actors.runtime.context import Context
from actors.runtime.mail import Post
from actors.store.vectors import get_vectors, put_vectors, unembedded_gists
from protocol.errors import DaemonError, ModelApiError
from protocol.messages import Request

R = TypeVar("R")

BATCH = 32  # What the strictest common server takes in one request.
BATCH_SECONDS = 60
CACHE_BATCH = 256
MIN_SHORTENED_CHARS = 100


class Tables(Protocol):
    """Where an index's rows are: in the store, or in a trial's catalog."""

    async def ask(self, request: Request[R]) -> R: ...


async def embed(post: Post, texts: Sequence[str], seconds: float, background: bool = False) -> list[bytes]:
    """Raises a HarnessError if the model fails, is slow, or gives anything but one vector for each text."""
    try:
        return await _request(post, texts, seconds, background)
    except ModelApiError as error:
        if error.error_class != "other" or (len(texts) == 1 and len(texts[0]) < MIN_SHORTENED_CHARS):
            raise
    # The server refused the request itself, most often for its size. So send fewer texts, and then a shorter one.
    if len(texts) == 1:
        return await embed(post, [texts[0][: len(texts[0]) // 2]], seconds, background)
    half = len(texts) // 2
    return [vector for part in (texts[:half], texts[half:]) for vector in await embed(post, part, seconds, background)]


async def _request(post: Post, texts: Sequence[str], seconds: float, background: bool) -> list[bytes]:
    vectors = None
    with trio.move_on_after(seconds + 0.5):  # The actor has its own limit, but may be waiting to be restarted.
        vectors = await post.ask(Embed(tuple(texts), seconds, background))
    if vectors is None:
        raise ModelApiError(f"the embedding model did not answer in {seconds:g} s", "timeout")
    # sqlite-vec packs signs eight to a byte, and added zeros change no cosine.
    return [vector + bytes(-len(vector) % 32) for vector in vectors]


async def fill(context: Context, tables: Tables, model: str, batch: int = BATCH) -> None:
    """Give a vector to every skill that lacks one. What was done before a failure is kept."""
    post = context.post
    gists = await tables.ask(unembedded_gists(model))
    hashes = list(gists)
    for start in range(0, len(hashes), CACHE_BATCH):
        if cached := await post.ask(get_vectors(model, tuple(hashes[start : start + CACHE_BATCH]))):
            await tables.ask(put_vectors(model, cached))
            for gist_hash in cached:
                del gists[gist_hash]
    hashes = random.sample(list(gists), len(gists))  # A text that always fails must not always hold up the same others.
    for start in range(0, len(hashes), batch):
        some = hashes[start : start + batch]
        vectors = await embed(post, [gists[gist_hash] for gist_hash in some], BATCH_SECONDS, background=True)
        if context.config.embedding_model != model:  # These would be cached under the wrong name for good.
            raise DaemonError("`embedding_model` was changed while skills were being embedded")
        made = put_vectors(model, dict(zip(some, vectors, strict=True)))
        await post.ask(made)
        if tables is not post:
            await tables.ask(made)

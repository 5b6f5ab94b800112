"""The index actor: ranks the skills of a view for a query."""

import re
from functools import partial

from actors.context import Context
from actors.index.messages import Found, Search
from actors.mail import Envelope, Post
from actors.store.catalogs import MatchText
from actors.supervisor import Ready

MAX_QUERY_TERMS = 128

_STOP_WORDS = frozenset(
    "a an and are as at be but by can do does for from how i if in is it me my of on or so that the this to was "
    "we what when which with you your".split()
)


async def run(context: Context, ready: Ready) -> None:
    ready()
    await context.post.mailbox("index").serve(partial(_search, context.post))


async def _search(post: Post, envelope: Envelope) -> Found:
    request: Search = envelope.request
    view = request.view
    words = list(dict.fromkeys(re.findall(r"[^\W_]+", request.query.lower())))
    terms = tuple([word for word in words if word not in _STOP_WORDS] or words)[:MAX_QUERY_TERMS]
    # Both arms rank over the same table, so withholding a skill leaves the order of the others as it is.
    ids = (
        await post.ask(MatchText(view.catalog, view.skills, terms, request.limit + len(view.withheld))) if terms else []
    )
    skills = [skill for skill_id in ids if (skill := view.find(skill_id))]
    return Found(tuple(skills[: request.limit]), degraded="embeddings_unavailable")

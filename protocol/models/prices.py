"""What tokens cost: the configured price, else the maintained table's, else unknown."""

import functools
import re
from collections.abc import Mapping, Sequence
from typing import Annotated, NamedTuple
from urllib.parse import urlsplit

import msgspec

from protocol.files.decoding import Table
from protocol.records import CostSource, Usage

OLLAMA_PORT = 11434
_OLLAMA_TAG = re.compile(r"^ollama|:(latest|[\dx.]+[bm]\b)", re.IGNORECASE)

Extras = tuple[tuple[str, int], ...]  # What else a request is billed for, under the table's names.
Rate = Annotated[float, msgspec.Meta(ge=0, le=1e9)]


class Price(Table, frozen=True, kw_only=True):
    input_per_mtok: Rate
    output_per_mtok: Rate
    # Left out, cached tokens cost as much as other input: a cap should trip early rather than late.
    cache_read_per_mtok: Rate | None = None
    cache_write_per_mtok: Rate | None = None

    def of(self, usage: Usage) -> float:
        read, write = self.cache_read_per_mtok, self.cache_write_per_mtok
        micro_usd = (
            usage.input * self.input_per_mtok
            + usage.output * self.output_per_mtok
            + usage.cache_read * (self.input_per_mtok if read is None else read)
            + usage.cache_write * (self.input_per_mtok if write is None else write)
        )
        return micro_usd / 1e6


# What a hosted model with no known price counts as, towards a cap.
DEAR_MODEL = Price(input_per_mtok=5, output_per_mtok=25, cache_read_per_mtok=0.5, cache_write_per_mtok=6.25)


class Cost(NamedTuple):
    usd: float
    source: CostSource
    priced_as: str | None = None


def price(
    usage: Usage,
    models: Sequence[str | None],
    prices: Mapping[str, Price],
    base_url: str | None = None,
    extras: Extras = (),
) -> Cost | None:
    """Price one request as the first of `models` that has a price. The table takes a second to load: use a thread."""
    names = [model for model in models if model]
    for name in names:
        if rates := prices.get(name):
            return Cost(rates.of(usage), "configured", name)
    if base_url and urlsplit(base_url).port == OLLAMA_PORT:
        return None  # Its models bear the names of hosted ones, whose prices are not theirs.
    entries = filter(None, map(_listing, names))
    return next((cost for entry in entries if (cost := _from_table(usage, *entry, extras))), None)


@functools.lru_cache(maxsize=256)
def _listing(model: str) -> tuple[str, str | None] | None:
    """The name and provider under which the table has it. Gateways and clouds put prefixes before the name."""
    if _OLLAMA_TAG.search(model):
        return None
    model = model.removesuffix("[1m]")
    prefix, _, bare = model.rpartition("/")
    candidates = [(model, None), (bare, prefix.rpartition("/")[2] or "openai"), (model, "aws"), (model, "openrouter")]
    candidates += [(model.removeprefix("openrouter/"), "openrouter"), (bare, None)]
    return next((candidate for candidate in candidates if _from_table(Usage(), *candidate)), None)


@functools.lru_cache(maxsize=4096)
def _from_table(usage: Usage, model: str, provider: str | None, extras: Extras = ()) -> Cost | None:
    import genai_prices

    tokens = genai_prices.Usage(
        input_tokens=usage.tokens_in,
        cache_read_tokens=usage.cache_read,
        cache_write_tokens=usage.cache_write,
        output_tokens=usage.output,
        **dict(extras),
    )
    try:
        found = genai_prices.calc_price(tokens, model, provider_id=provider)
    except (LookupError, ValueError):
        return None
    return Cost(float(found.total_price), "table", found.model.id)

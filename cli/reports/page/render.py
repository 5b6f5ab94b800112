"""Lays a page out, with its style, script and data inside it."""

import base64
import hashlib
from collections import Counter
from pathlib import Path

import jinja2
import msgspec
from markupsafe import Markup

from cli.reports.page.model import Page
from cli.text import printable, utc
from protocol import VERSION

_FOLDER = Path(__file__).parent


def render(page: Page) -> str:
    style, script = ((_FOLDER / name).read_text(encoding="utf-8") for name in ("page.css", "page.js"))
    # Even markup that slipped through could then run nothing, and load nothing. The frame that shows an agent's HTML
    # inherits this policy, which is why it allows inline style.
    policy = (
        f"default-src 'none'; style-src 'unsafe-inline'; script-src {_hash(script)}; img-src data:; font-src data:; "
        "base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'"
    )
    # With no `<` in it, the data cannot end its element.
    data = msgspec.json.encode(page.rows).decode().replace("<", "\\u003c")
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_FOLDER),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    return environment.get_template("page.html").render(
        page=page,
        policy=policy,
        style=Markup(style),
        script=Markup(script),
        data=Markup(data),
        started=utc(page.summary.started_at),
        version=VERSION,
        scopes=list(dict.fromkeys(scope for row in page.rows for scope in row.scopes)),
        counts=Counter(name for row in page.rows for name in row.filters),
    )


def _hash(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"

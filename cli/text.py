"""Numbers and untrusted text, put into words for people."""

import re
import time
from collections.abc import Iterable, Sequence

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


ON_EXTRA_USAGE = (
    "past its subscription's limit, and its answers are being charged as extra usage. Continue with --resume once "
    "the limit resets, or add --allow-extra-usage"
)


def printable(text: str) -> str:
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def table(header: Sequence[str], rows: Iterable[Sequence[object]], indent: str = "") -> str:
    cells = [list(header), *([one_line("-" if cell is None else str(cell)) for cell in row] for row in rows)]
    widths = [max(_width(row[column]) for row in cells) for column in range(len(header))]
    padded = ((cell + " " * (width - _width(cell)) for cell, width in zip(row, widths, strict=True)) for row in cells)
    return "\n".join(indent + "  ".join(row).rstrip() for row in padded)


def _width(text: str) -> int:
    """In the columns of a terminal, where some characters take two."""
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def one_line(text: str, limit: int = 100) -> str:
    text = printable(" ".join(text.split()))
    return text if len(text) <= limit else text[: limit - 1] + "…"


def money(usd: float | None) -> str:
    if usd is None:
        return "unknown"
    return f"${usd:.4f}" if 0 < usd < 0.1 else f"${usd:,.2f}"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    if seconds < 60:
        return f"{seconds:.1f}s" if seconds < 10 else f"{seconds:.0f}s"
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes}m{seconds:02}s" if minutes < 60 else f"{minutes // 60}h{minutes % 60:02}m"


def moment(timestamp: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(timestamp))


def utc(timestamp: float) -> str:
    """For what is read in other time zones than it was written in."""
    return time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(timestamp))


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def first_few(names: Sequence[str], most: int = 5) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def tenths(score: float) -> str:
    """Only a perfect score reads as 100."""
    return f"{score if score >= 100 else min(score, 99.9):.1f}"


def percent(share: float | None) -> str:
    return "-" if share is None else f"{tenths(share * 100)}%"


def usage_limit(resets_at: float) -> str:
    return f"a usage limit until {moment(resets_at + 59)}"

"""Writing to the terminal. What agents and models wrote is shown as text, never obeyed as escape codes."""

import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, TextIO

import msgspec

from cli.text import one_line, printable, table

if TYPE_CHECKING:
    from rich.table import Table

NARROW = 14  # The widest column that is never wrapped.

_STYLES = {"PASS": "bold green", "FAIL": "bold red", "INCONCLUSIVE": "bold yellow", "PARTIAL": "bold yellow"}
_COLOURS = {"pass": "1;32", "better": "1;32", "ok": "32", "fail": "1;31"}


@contextmanager
def _despite_a_closed_pipe(stream: TextIO) -> Iterator[None]:
    """A reader that has left, as `head` does, must not cost a run its trials, its files or its exit code."""
    try:
        yield
        stream.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def show(text: str = "") -> None:
    with _despite_a_closed_pipe(sys.stdout):
        print(printable(text))


def show_wrapped(text: str, bullet: str = "") -> None:
    """A sentence. In a window it is wrapped between words, and in a log it stays one line."""
    show(_wrapped(printable(text), bullet))


def show_table(header: Sequence[str], rows: Iterable[Sequence[object]], indent: str = "") -> None:
    if not sys.stdout.isatty():
        return show(table(header, rows, indent))
    from rich.console import Console
    from rich.padding import Padding

    console = Console(highlight=False)
    return console.print(Padding.indent(window_table(header, rows, console.width - len(indent)), len(indent)))


def window_table(header: Sequence[str], rows: Iterable[Sequence[object]], width: int) -> "Table":
    """Columns of text are wrapped. Figures never are: those that do not fit are left off, from the right."""
    from rich.table import Column, Table
    from rich.text import Text

    # As Text, or rich would read brackets as markup.
    cells = [[Text(one_line("-" if cell is None else str(cell), 400)) for cell in row] for row in (header, *rows)]
    widths = [max(row[column].cell_len for row in cells) for column in range(len(header))]
    while len(widths) > 2 and widths[-1] <= NARROW and sum(min(each, NARROW) + 2 for each in widths) - 2 > width:
        widths.pop()
    columns = (Column(name, no_wrap=w <= NARROW, overflow="fold") for name, w in zip(cells[0], widths, strict=False))
    laid_out = Table(*columns, box=None, pad_edge=False)
    for row in cells[1:]:
        row[0].stylize(_STYLES.get(row[0].plain, ""))
        laid_out.add_row(*row[: len(widths)])
    return laid_out


def show_verdict(verdict: str, text: str) -> None:
    word = verdict.upper()
    line = _wrapped(f"{word}  {printable(text)}", "")
    if sys.stdout.isatty() and not os.environ.get("NO_COLOR"):
        line = f"\x1b[{_COLOURS.get(verdict, '1;33')}m{word}\x1b[0m{line.removeprefix(word)}"
    with _despite_a_closed_pipe(sys.stdout):
        print(line)


def _wrapped(text: str, bullet: str) -> str:
    if not sys.stdout.isatty():
        return bullet + text
    from rich.console import Console
    from rich.text import Text

    console = Console()
    lines = Text(text).wrap(console, max(20, console.width - len(bullet)))
    return bullet + f"\n{' ' * len(bullet)}".join(line.plain.rstrip() for line in lines)


def note(text: str) -> None:
    """Progress and warnings go to standard error, so that standard output holds only the result."""
    with _despite_a_closed_pipe(sys.stderr):
        print(printable(text), file=sys.stderr)


def show_json(document: object) -> None:
    with _despite_a_closed_pipe(sys.stdout):
        sys.stdout.buffer.write(msgspec.json.format(msgspec.json.encode(document)) + b"\n")


def show_fields(**fields: object) -> None:
    """As JSON, for a result that has no record of its own."""
    show_json({"schema": 1, **fields})

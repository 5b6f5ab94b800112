"""What the page shows, for either kind of run. It is all plain text, which the template and the script escape."""

import math
import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

from cli.reports.summary import Grid, ReportSection, Summary
from cli.text import percent
from protocol.files.trees import digest
from protocol.records import Record
from protocol.reports import Interval

Status = Literal["pass", "fail", "undecided", "error", "none"]


class Tile(NamedTuple):
    label: str
    value: str
    note: str = ""


class Figure(NamedTuple):
    """A row of a forest plot."""

    label: str
    value: float | None
    interval: Interval | None
    cells: Sequence[str] = ()
    note: str = ""
    pooled: bool = False  # Drawn as a diamond.
    verdict: str = ""
    link: str = ""  # The id of a part of the page.
    scope: str = ""  # The rows of trials that stand behind it.
    bar: float | None = None  # The threshold that applies to it.
    fell: bool = False  # It is drawn to stand out.
    label_of_verdict: str = ""
    instead: str = "unknown"  # Stands where it has no value.


class Forest(NamedTuple):
    title: str
    caption: str
    columns: Sequence[str]  # Over the labels, each of the cells, and the estimate.
    rows: Sequence[Figure]
    scale: Literal["difference", "rate"] = "difference"
    bar_name: str = ""

    @property
    def ticks(self) -> list[float]:
        if self.scale == "rate":
            return [0, 0.25, 0.5, 0.75, 1]
        shown = [n for row in self.rows for n in (row.value, row.bar, *(row.interval or ())) if n is not None]
        low, high = min([-0.01, *shown]), max([0.01, *shown])
        step = 0.5 if high - low > 1 else 0.25 if high - low > 0.5 else 0.1
        return [n * step for n in range(math.floor(low / step), math.ceil(high / step) + 1)]

    def figure(self, value: float) -> str:
        return f"{value:+z.2f}" if self.scale == "difference" else percent(value).replace(".0%", "%")


class ChartBar(NamedTuple):
    arm: str
    share: float  # Of the longest.
    text: str


class ChartRow(NamedTuple):
    """One figure, arm by arm."""

    label: str
    change: str
    bars: Sequence[ChartBar]


class Panel(NamedTuple):
    section: ReportSection
    facts: Sequence[str]
    tiles: Sequence[Tile]
    cautions: Sequence[str]
    forests: Sequence[Forest]
    comparisons: Sequence[ChartRow] = ()
    history: Forest | None = None
    checks: Grid | None = None
    listing: Grid | None = None  # A table that needs no heading.


class Passage(Record, frozen=True, kw_only=True):
    heading: str
    text: str


class FileView(Record, frozen=True, kw_only=True, array_like=True):
    name: str
    change: str
    diff: str
    data: bytes | None = None  # The whole file, to see and to save.
    markup: str = ""  # Of a Markdown file, as HTML. It is only ever shown in a frame.


class GradeView(Record, frozen=True, kw_only=True):
    """What one grader found."""

    grader: str
    asks: str
    status: Status
    notes: Sequence[str]
    evidence: str


class Step(Record, frozen=True, kw_only=True, array_like=True):
    """A tool call or, with no tool, a message."""

    at: str = ""
    action: str  # Or who spoke.
    tool: str = ""
    summary: str
    failed: bool = False
    skills: str = ""
    output: str = ""


class Side(Record, frozen=True, kw_only=True):
    """One trial, as one column of a row."""

    arm: str
    status: Status
    label: str
    why: str = ""
    facts: Sequence[str] = ()
    notes: Sequence[str] = ()
    marks: Sequence[GradeView] = ()
    steps: Sequence[Step] = ()
    passages: Sequence[Passage] = ()
    files: Sequence[FileView] = ()


class Row(Record, frozen=True, kw_only=True):
    """The arms of one case in one round, or the repeats of a plain suite's case."""

    id: str  # For links to it.
    case: str
    note: str
    scopes: Sequence[str]  # The groups that it is in, such as its case or a tag.
    filters: Sequence[str]  # The names of those that keep it.
    given: Sequence[Passage] = ()
    sides: Sequence[Side]
    whole: Side | None = None  # Stands for the sides in the list, where they have one verdict together.


class Page(NamedTuple):
    summary: Summary
    overview: Forest | None
    panels: Sequence[Panel]
    filters: Sequence[str]
    rows: Sequence[Row]
    rows_title: str = "Trials"
    missing: str = ""  # What the page lacks, and why.


def plain_page(summary: Summary, plots: Sequence[Forest] = ()) -> Page:
    """For what has no verdict: each section shows the plots and its first table."""
    panels = [Panel(section, (), (), (), plots, listing=section.tables[0]) for section in summary.sections]
    return Page(summary, None, panels, (), ())


def row_id(*names: object, among: str = "") -> str:
    """It depends on nothing else in the page, so a link outlives a rewrite. The digest keeps alike names apart."""
    words = re.findall(r"[a-z0-9]+", " ".join(map(str, names)).lower())
    return f"row-{'-'.join(words)[:80]}-{digest((names, among))[:6]}"

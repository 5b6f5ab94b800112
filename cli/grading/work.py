"""What a judge is shown of a trial. All of it is masked before it is cut, and nothing in it tells the arm."""

import json
import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from cli.grading.documents import DocumentText, is_document, is_image, read_document
from protocol.adapters.actions import skill_folders
from protocol.errors import Missing
from protocol.models.questions import Image
from protocol.models.replies import without_thinking
from protocol.records import NOT_SHOWN, ChangedFile, Changes, Detail, Event
from protocol.records.changed_files import crowding, shares, shortened
from protocol.secrets.redaction import Redactor, fair_share

Focus = Literal["final", "diff", "trace", "all"]
KeptFiles = Callable[[], Awaitable[Changes | None]]  # None once they have expired.

SECTION_CHARS = 32_000
TRACE_EDGE = {"trace": 12, "all": 60}  # The calls shown from each end.
OUTPUT_CHARS = 8000
MOST_LISTED, MOST_DOCUMENTS, MOST_IMAGES = 500, 20, 8
LEAST_SHOWN_CHARS = 200

TITLES: dict[Focus, str] = {
    "final": "final message",
    "diff": "changes to the workspace",
    "trace": "tool calls, in order",
    "all": "work",
}


@dataclass(frozen=True)
class Work:
    text: str
    omitted: tuple[str, ...] = ()  # In words, all that our limits left out.
    withheld: tuple[str, ...] = ()  # The files of which they left nothing.
    images: dict[str, Image] = field(default_factory=dict)

    def without_images(self) -> "Work":
        omitted = f"the images, which this judge does not take ({', '.join(self.images)})"
        return Work(self.text, (*self.omitted, omitted), (*self.withheld, *self.images))


async def read_work(focus: Focus, detail: Detail, kept_files: KeptFiles | None, redactor: Redactor) -> Work:
    if focus == "final":
        return _final(detail, redactor)
    if focus == "trace":
        return _calls(detail.events, TRACE_EDGE[focus], redactor)
    if focus == "diff":
        return await _files(detail, kept_files, SECTION_CHARS, redactor)
    final, calls = _final(detail, redactor), _calls(detail.events, TRACE_EDGE[focus], redactor)
    room = max(SECTION_CHARS, 3 * SECTION_CHARS - len(final.text) - len(calls.text))
    files = await _files(detail, kept_files, room, redactor)
    parts = {TITLES["diff"]: files, TITLES["trace"]: calls, TITLES["final"]: final}
    text = "\n\n".join(f"## The {title}\n{part.text}" for title, part in parts.items())
    return replace(files, text=text, omitted=tuple(cut for part in parts.values() for cut in part.omitted))


def _final(detail: Detail, redactor: Redactor) -> Work:
    """In a conversation, each answer and each reply. What the agent says between its calls would name the skill."""
    said, answer = [], ""
    for message in detail.messages:
        if message.role == "user":
            said += [f"[agent]\n{without_thinking(answer)}", f"[user]\n{message.text}"]
        answer = message.text if message.role == "agent" else ""
    final = without_thinking(redactor.text(detail.final))
    whole = "\n\n".join([*map(redactor.text, said), f"[agent, finally]\n{final}"]) if said else final
    text, cut = shortened(without_skill_paths(whole) or "(empty)", "the final message", SECTION_CHARS)
    return Work(text, (cut,) if cut else ())


def _calls(events: Sequence[Event], edge: int, redactor: Redactor) -> Work:
    def shown(text: str) -> str:
        return without_skill_paths(redactor.text(text))

    events = [event for event in events if not event.about_skills]
    gap = f"{len(events) - 2 * edge} of {len(events)} tool calls, in the middle" if len(events) > 2 * edge else None
    events = [*events[:edge], *events[-edge:]] if gap else events
    texts = [(shown(event.summary), "" if _shows_a_skill(event) else shown(event.output)) for event in events]
    sizes = [len(text) for pair in texts for text in pair]
    each = min(OUTPUT_CHARS, fair_share(sizes, SECTION_CHARS))
    lines = []
    for event, pair in zip(events, texts, strict=True):
        given, output = (shortened(text, "it", each)[0] for text in pair)
        call = {"action": event.action, "tool": event.tool, "input": given, "failed": event.is_error, "output": output}
        lines.append(json.dumps(call, ensure_ascii=False))
    if gap:
        lines.insert(edge, f"[cut: {gap}]")
    long = sum(size > each for size in sizes)
    omitted = (gap, f"the middle of {long} of the tools' inputs and outputs" if long else None)
    return Work("\n".join(lines) or "(no tool calls)", tuple(filter(None, omitted)))


def without_skill_paths(text: str) -> str:
    return re.sub(rf"(?<![^\s'\"])[^\s'\"]*{skill_folders().pattern}(/[^/\s'\"]+)?(/SKILL\.md)?", "…", text)


def _shows_a_skill(event: Event) -> bool:
    """A command can read the skill and go on to the task. What a skill's script prints is the task's."""
    looks = not {"read", "search"}.isdisjoint(event.steps) and skill_folders().search(event.summary)
    return bool(event.skills or looks)


async def _files(detail: Detail, kept_files: KeptFiles | None, room: int, redactor: Redactor) -> Work:
    if not detail.files:  # Or the record is from before files were listed.
        text, cut = shortened(redactor.text(detail.diff) or "(no changes)", "the diff", room)
        notes = [line.removeprefix(NOT_SHOWN) for line in detail.diff.split("\n") if line.startswith(NOT_SHOWN)]
        return Work(text, (*notes[:10], *filter(None, [cut])))
    crowd = crowding(file.name for file in detail.files)
    files = sorted(detail.files, key=lambda file: crowd(file.name))
    listed = files[:MOST_LISTED]
    documents = await _documents(listed, kept_files)
    texts: dict[str, str] = {}
    withheld: dict[str, str] = {}  # With why.
    omitted = [f"{len(files) - len(listed):,} more changed files"] * (len(files) > len(listed))
    for file in listed:
        document = documents.get(file.name)
        if document and document.problem:
            texts[file.name] = f"=== {file.name} is corrupt, and cannot be opened ({document.problem})"
        elif document and document.text:
            texts[file.name] = f"=== {file.name}, as it is now\n{document.text}"
            omitted += [f"a part of {file.name}"] * document.is_cut
        elif file.shown == "none" or document or (is_document(file.name) and file.change != "deleted"):
            withheld[file.name] = "it is over a limit, or in a form that cannot be shown"
        else:
            texts[file.name] = detail.diff[slice(*file.span)]
            omitted += [f"the middle of {file.name}"] * (file.shown == "part")
    texts = {name: redactor.text(text) for name, text in texts.items()}
    listing = "\n".join(f"{f.change} {f.name}" + f" ({f.size or 0:,} bytes)" * (f.size is not None) for f in listed)
    given, parts = shares({name: len(text) for name, text in texts.items()}, max(0, room - len(listing))), []
    for name, whole in texts.items():
        if given[name] < min(len(whole), LEAST_SHOWN_CHARS):
            withheld[name] = "there is no room for it"
        else:
            text, cut = shortened(whole, name, given[name])
            parts.append(text)
            omitted += filter(None, [cut])
    for why in dict.fromkeys(withheld.values()):
        names = [name for name in withheld if withheld[name] == why]
        omitted.append(f"all of {', '.join(names[:20])}{' and more' * (len(names) > 20)} ({why})")
    return Work(
        "\n\n".join([f"All the files that it changed:\n{redactor.text(listing)}", *parts]),
        tuple(map(redactor.text, omitted)),
        tuple(withheld),
        {name: document.image for name, document in documents.items() if document.image},
    )


async def _documents(files: Sequence[ChangedFile], kept_files: KeptFiles | None) -> dict[str, DocumentText]:
    names = [file.name for file in files if file.change != "deleted" and is_document(file.name)]
    if not names:
        return {}
    changes = await kept_files() if kept_files else None
    if changes is None:
        raise Missing("the files that the agent made have expired")
    names = [name for name in names if name in changes.written and changes.written[name].kind != "link"]
    images, others = [name for name in names if is_image(name)], [name for name in names if not is_image(name)]
    documents = {}
    for name in (*others[:MOST_DOCUMENTS], *images[:MOST_IMAGES]):
        document = await read_document(name, changes.written[name].data)
        # Masking a secret in a file can be what broke it.
        documents[name] = DocumentText(is_cut=True) if document.problem and name in changes.altered else document
    return documents

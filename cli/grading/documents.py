"""Word, Excel, PowerPoint and PDF files as text, and images as a model takes them."""

import sys
from pathlib import Path, PurePosixPath

import msgspec
import trio

from cli.grading import document_readers
from protocol.errors import Missing
from protocol.models.questions import Image
from protocol.system.process import Process

WAIT_SECONDS = 300  # The child limits its own CPU time, so that a busy machine does not change what is read.


class DocumentText(msgspec.Struct, frozen=True):
    text: str = ""
    image: Image | None = None
    is_cut: bool = False  # By our limits. With no text, none of it could be read within them.
    problem: str | None = None  # The file is corrupt.


def is_image(name: str) -> bool:
    return _suffix(name) in document_readers.IMAGES


def is_document(name: str) -> bool:
    return is_image(name) or _suffix(name) in document_readers.DOCUMENTS


async def read_document(name: str, data: bytes) -> DocumentText:
    process = Process([sys.executable, "-I", document_readers.__file__, _suffix(name)], {}, Path("/"))
    output, errors = bytearray(), bytearray()
    with trio.move_on_after(WAIT_SECONDS) as waiting:
        await process.run(data, output.extend, errors.extend)
    if waiting.cancelled_caught:
        raise Missing(f"{name} was not read in {WAIT_SECONDS} s")
    if (process.exit_code or 0) < 0:
        return DocumentText(is_cut=True)
    if process.exit_code:
        raise Missing(f"the reader of {name} failed: {errors.decode(errors='replace').strip()[-300:]}")
    return msgspec.json.decode(output, type=DocumentText)


def _suffix(name: str) -> str:
    return PurePosixPath(name).suffix.lower()

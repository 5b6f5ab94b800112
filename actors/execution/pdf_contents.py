"""Prints all that can be read out of the PDF on its standard input: its pages' text, its strings and its streams.

A script of its own, so that a PDF on which the reader hangs or fails costs the daemon nothing.
"""

import io
import sys
from collections.abc import Iterator
from contextlib import suppress

import pypdf
from pypdf.generic import StreamObject


def contents(value: object) -> Iterator[bytes]:
    if isinstance(value, StreamObject):
        with suppress(Exception):  # An image, in a format that the reader lacks.
            yield value.get_data()
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from contents(item)
    elif isinstance(value, str | bytes):
        yield value.encode(errors="replace") if isinstance(value, str) else value


def main() -> None:
    reader, out = pypdf.PdfReader(io.BytesIO(sys.stdin.buffer.read())), sys.stdout.buffer
    for page in reader.pages:
        out.write(b"".join(page.extract_text().encode(errors="replace").split()))  # A line may break in a secret.
    for number in {*reader.xref_objStm, *(number for table in reader.xref.values() for number in table)}:
        out.writelines(contents(reader.get_object(number)))


if __name__ == "__main__":
    main()

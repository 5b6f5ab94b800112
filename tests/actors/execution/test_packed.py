import base64
import bz2
import gzip
import io
import lzma
import random
import tarfile
import zipfile
import zlib

import pypdf
import pytest
from PIL import Image, PngImagePlugin
from pypdf.generic import DictionaryObject, NameObject, StreamObject

from actors.execution import packed
from actors.execution.diff import kept_diff
from actors.execution.workspace import as_far_as_kept, scrubbed
from protocol.files.trees import File
from protocol.records import Changes
from protocol.secrets.redaction import Redactor

SECRET = "zq8Vx2LmP0aa71KdhhT5uuWb93"
TEXT = f"<t>The token is {SECRET}.</t>".encode() * 20


def zipped(data):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("word/document.xml", data)
    return file.getvalue()


def unzipped(data):
    return zipfile.ZipFile(io.BytesIO(data)).read("word/document.xml")


def kept(data):
    return scrubbed(Changes(written={"made": File(data)}), Redactor({"SERVICE_TOKEN": SECRET}))


FORMS = {
    "zip": (zipped, unzipped),
    "gzip in a zip": (lambda data: zipped(gzip.compress(data)), lambda data: gzip.decompress(unzipped(data))),
    **{module.__name__: (module.compress, module.decompress) for module in (gzip, bz2, lzma, zlib)},
}


@pytest.mark.parametrize(("pack", "unpack"), FORMS.values(), ids=FORMS)
def test_a_compressed_file_is_kept_readable_and_without_its_secret(pack, unpack):
    changes = kept(pack(TEXT))
    assert unpack(changes.written["made"].data) == TEXT.replace(SECRET.encode(), b"[REDACTED]")
    assert changes.altered == ("made",)
    for harmless in (pack(b"No secret."), pack(b"No secret.")[:12]):
        assert kept(harmless) == Changes(written={"made": File(harmless)})


def pdf(text):
    """Its text is kerned, and its stream is in ASCII, as some libraries write it."""
    writer, stream = pypdf.PdfWriter(), StreamObject()
    font = {NameObject("/Subtype"): NameObject("/Type1"), NameObject("/BaseFont"): NameObject("/Helvetica")}
    fonts = DictionaryObject({NameObject("/F"): DictionaryObject(font)})
    stream.set_data(base64.a85encode(f"BT /F 9 Tf [({')1('.join(text)})] TJ ET".encode()) + b"~>")
    stream[NameObject("/Filter")] = NameObject("/ASCII85Decode")
    page = writer.add_blank_page(200, 200)
    page[NameObject("/Resources")] = DictionaryObject({NameObject("/Font"): fonts})
    page[NameObject("/Contents")] = writer._add_object(stream)
    writer.write(file := io.BytesIO())
    return file.getvalue()


def png(text):
    (notes := PngImagePlugin.PngInfo()).add_text("Comment", text * 9, zip=True)
    Image.new("L", (1, 1)).save(file := io.BytesIO(), "PNG", pnginfo=notes)
    return file.getvalue()


def zip_in_a_tar(text):
    entry, data = tarfile.TarInfo("a.docx"), zipped(text * 9)
    entry.size = len(data)
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as archive:
        archive.addfile(entry, io.BytesIO(data))
    return file.getvalue()


def in_runs(text):
    return zipped(f"<?xml?><t>{'</t><t>'.join(text)}</t>")


@pytest.mark.parametrize("make", [pdf, png, zip_in_a_tar, in_runs, lambda text: zipped(pdf(text))])
def test_a_file_whose_secret_cannot_be_masked_is_neither_kept_nor_in_the_diff(make):
    changes, redactor = Changes(written={"made": File(make(SECRET))}), Redactor({"SERVICE_TOKEN": SECRET})
    assert (stored := scrubbed(changes, redactor)) == Changes(written={}, altered=("made",))
    assert "holds a secret" in kept_diff({}, as_far_as_kept(changes, stored, redactor), redactor)[0]
    assert list(kept(make("Nothing to hide")).written) == ["made"]


def test_a_file_that_unpacks_to_more_than_can_be_searched_is_not_kept(monkeypatch):
    monkeypatch.setattr(packed, "MAX_UNPACKED_BYTES", 100)
    assert kept(zipped(TEXT)) == Changes(written={}, altered=("made",))


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_a_secret_is_masked_in_utf_16(encoding):
    assert SECRET[:8].encode() not in kept(TEXT.decode().encode(encoding)).written["made"].data.replace(b"\0", b"")


@pytest.mark.filterwarnings("ignore:Duplicate name")
@pytest.mark.parametrize("form", FORMS)
def test_a_corrupt_file_never_costs_the_trial_its_record(form):
    rng, files = random.Random(0), packed.PackedFiles(Redactor({"SERVICE_TOKEN": SECRET}))
    for _ in range(1000):
        data = bytearray(FORMS[form][0](TEXT) if form != "lzma" else lzma.compress(TEXT, preset=0))
        for _ in range(rng.randint(1, 4)):
            data[rng.randrange(4, len(data))] = rng.choice([0, 255, rng.randrange(256)])
        assert SECRET.encode() not in Redactor({"TOKEN": SECRET}).data(files.masked(bytes(data)) or b"")

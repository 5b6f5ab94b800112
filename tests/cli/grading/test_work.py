"""What the judge is shown of a trial, from the changes that the daemon found."""

import io

from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from actors.execution.diff import kept_diff
from cli.grading.work import SECTION_CHARS, read_work
from protocol.files.trees import File
from protocol.records import Changes, Detail, Event, Message
from protocol.records.changed_files import shares
from protocol.secrets.redaction import Redactor
from tests.support import documents

SECRET = "hunter2-hunter2-hunter2"


async def shown(written, before=None, **more):
    changes = Changes(written={name: File(data) for name, data in written.items()}, **more)
    diff, files = kept_diff(before or {}, changes, Redactor())

    async def kept_files():
        return changes

    return await read_work("diff", Detail(diff=diff, files=files), kept_files, Redactor({"API_KEY": SECRET}))


async def test_lock_files_give_way_to_the_one_line_that_matters():
    noise = b"".join(b"example.org/module%d v1.0.0 h1:%s\n" % (n, b"x" * 44) for n in range(20_000))
    written = {"go.sum": noise, "main.go": b"port := 8080\n", "yarn.lock": noise}
    work = await shown(written, {"main.go": File(b"port := 80\n"), "old.go": File(b"x\n")}, deleted=("old.go",))
    assert work.text.split("\n")[1:4] == [
        "changed main.go (13 bytes)",
        "deleted old.go",
        f"added go.sum ({len(noise):,} bytes)",
    ]
    assert "-port := 80\n+port := 8080" in work.text
    assert len(work.text) < SECTION_CHARS + 500
    assert "yarn.lock" in str(work.omitted) and "main.go" not in str(work.omitted)


async def test_documents_arrive_as_masked_text_and_images_as_images():
    written = {
        "report.docx": documents.word(f"The key is {SECRET}"),
        "Budget.XLSX": documents.excel(4217),
        "deck.pptx": documents.slides("Third quarter"),
        "note.pdf": documents.pdf("Pay by Friday"),
        "chart.png": documents.png(3136, 100),
    }
    work = await shown(written)
    for line in (
        "[Heading1] Findings\nThe key is [REDACTED]\n|  | in a table |\n[footer] [Footer] Confidential",
        "A1: Item [bold] | B1: Cost\nA2: Total | B2: 4217\nA3: Twice | B3: =B2*2 (no result is stored)",
        "Slide 1\n[title] Third quarter\n[notes] Speak slowly",
        "Page 1\nPay by Friday",
        "(PNG image, 3136 by 100 pixels)",
    ):
        assert line in work.text
    assert Image.open(io.BytesIO(work.images["chart.png"].data)).size == (1568, 50)
    assert work.omitted == work.withheld == ()


async def test_a_corrupt_file_is_the_agents_fault_and_one_over_a_limit_is_not():
    vast = documents.saved(Image.new("1", (15_000, 15_000)), "png")
    written = {"a.docx": b"only text", "b.png": documents.png()[:60], "vast.png": vast, "c.zip": b"PK\0"}
    work = await shown(written, altered=("huge.xlsx",))
    assert "a.docx is corrupt" in work.text and "b.png is corrupt" in work.text
    assert (sorted(work.withheld), work.images) == (["c.zip", "huge.xlsx", "vast.png"], {})


async def test_a_file_that_unpacks_to_too_much_is_cut():
    work = await shown({"a.docx": documents.edited(documents.word("MARK"), b"MARK", b"a" * 5_000_000)})
    assert ("Findings" in work.text, work.omitted) == (True, ("a part of a.docx",))


async def test_a_file_that_the_library_does_not_understand_is_not_called_corrupt():
    odd = documents.edited(documents.excel(1), b'<c r="B2"', b'<c r="B2" s=""')
    work = await shown({"odd.xlsx": odd, "scan.pdf": documents.saved(Image.new("RGB", (9, 9)), "pdf")})
    assert (work.withheld, work.omitted[0]) == (("odd.xlsx",), "a part of scan.pdf")


async def test_tool_calls_come_with_their_output_but_never_with_the_skills_text():
    folder = "/home/u/.claude/skills/guide"
    events = (
        Event(tool="Skill", output="STEPS", about_skills=True),
        Event(tool="bash", summary=f"cat {folder}/more.md; make", steps=("read", "verify"), output="STEPS"),
        Event(tool="bash", summary=f"python {folder}/a.py", steps=("exec",), output=f"{folder}/a.py: no soffice"),
    )
    detail = Detail(events=events, messages=(Message(text="I will use the guide"),), final="Done")
    text = (await read_work("all", detail, None, Redactor())).text
    assert "no soffice" in text and "STEPS" not in text and "guide" not in text


@given(
    st.dictionaries(st.sampled_from(["a.py", "b.py", "c.py", "x.lock", "y.lock"]), st.integers(0, 99)),
    st.integers(0, 300),
)
def test_room_is_never_exceeded_nor_spent_on_a_lock_file_first(sizes, room):
    given = shares(sizes, room)
    assert min(room, sum(sizes.values())) - len(sizes) <= sum(given.values()) <= room
    own = [name for name in sizes if name.endswith(".py")]
    assert sum(sizes[name] for name in own) > room or all(given[name] == sizes[name] for name in own)


def test_a_folders_name_does_not_decide_its_room():
    sizes = {"build/deploy.py": 500, **{f"notes/{number}.txt": 500 for number in range(100)}}
    assert shares(sizes, 2000)["build/deploy.py"] == 500

import pytest
from msgspec.structs import replace

from actors.index.render import with_scripts_at
from protocol.files.trees import File
from protocol.skills import parse_skill

FILES = {"scripts/office/unpack.py": File(b""), "go.sh": File(b"", "executable"), "src/main.py": File(b"")}


@pytest.mark.parametrize(
    ("written", "given"),
    [
        ("python scripts/office/unpack.py a.docx", "python '/my skill/scripts/office/unpack.py' a.docx"),
        ("Use ./scripts/office/unpack.py.", "Use '/my skill/scripts/office/unpack.py'."),
        ("`<skill-path>/go.sh` or ./go.sh", "`'/my skill/go.sh'` or '/my skill/go.sh'"),
        ('sh "${CLAUDE_SKILL_DIR}/scripts/office/unpack.py"', 'sh "/my skill/scripts/office/unpack.py"'),
        ('run(["scripts/office/unpack.py"])', 'run(["/my skill/scripts/office/unpack.py"])'),
        ("python -m scripts.office.unpack", "env PYTHONPATH='/my skill' python -m scripts.office.unpack"),
        ("go.sh edits src/main.py, scripts/yours.py and app/scripts/office/unpack.py", None),
    ],
)
def test_a_skills_own_scripts_are_named_by_where_they_are(written, given):
    skill = replace(parse_skill(written, "team", "guide"), files=FILES)
    assert with_scripts_at("/my skill", skill, written) == (given or written)

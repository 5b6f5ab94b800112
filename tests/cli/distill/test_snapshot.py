from cli.distill.evidence import MergedFix
from cli.distill.snapshot import MAX_DIFF_BYTES, diff_of, snapshot
from protocol.files.trees import File
from protocol.secrets.redaction import Redactor
from tests.support.world import write_files


def test_a_snapshot_has_no_copy_of_the_skill_and_no_attribute_that_converts_a_file(world):
    copies = {"docs/money/SKILL.md": "", "docs/money/evals/a/solution/x": "", "drafts/money/notes": ""}
    others = {"src/money/a.py": "", "docs/more-money/SKILL.md": ""}
    attributes = "*.png filter=lfs diff=lfs -text\n*.bat text eol=crlf\n"
    write_files(world.repo, {**copies, **others, "art/.gitattributes": attributes})
    files = snapshot(world.repo, world.commit(), world.repo / "drafts" / "money")
    assert files.pop("art/.gitattributes") == File(b"*.png diff=lfs -text\n*.bat\n")
    assert files.keys() == others.keys()


def test_the_author_sees_the_small_change_between_two_large_ones(world):
    moved = "".join(f"unchanged line {n}\n" for n in range(100))
    write_files(world.repo, {"old.py": moved, "m[1].py": "down\n"})
    base = world.commit()
    (world.repo / "old.py").rename(world.repo / "new.py")
    bulk = "".join(f"pin {n}\n" for n in range(20_000))
    write_files(world.repo, {"a.lock": bulk, "z.lock": bulk, "m[1].py": "up key-0123456789\n", "m1.py": "a test"})
    evidence = MergedFix(base=base, merge=world.commit(), merged_on="", check="")
    names = ["a.lock", "m[1].py", "new.py", "z.lock", "old.py"]
    diff = diff_of(world.repo, evidence, names, Redactor({"KEY": "key-0123456789"}))
    assert "-down\n+up [REDACTED]\n" in diff and "rename to new.py" in diff
    assert "unchanged line" not in diff and "a test" not in diff
    assert len(diff.encode()) <= MAX_DIFF_BYTES

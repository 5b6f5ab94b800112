import tomllib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cli.distill.case import as_argv, case_files, hunk_graders
from cli.distill.commits import read_commit, write_commit
from cli.distill.evidence import MergedFix
from cli.distill.fix import Fix, split_change
from cli.grading.graders.patterns import match_pattern
from protocol.errors import InputError
from protocol.files.trees import File, tree_sha

EVIDENCE = MergedFix(base="a" * 40, merge="b" * 40, merged_on="2026-01-01", check="pytest")


def tree(**files):
    return {name: File(text.encode()) for name, text in files.items()}


@pytest.mark.parametrize(
    "name",
    """tests/data.json test_a.py a_test.go src/a.spec.ts src/BillTest.java App.Tests/A.cs conftest.py check.sh t/up.t
    a_unittest.cc AppTests/Bill.swift features/bill.feature src/__fixtures__/a.json src/a.cy.ts""".split(),
)
def test_tests_are_kept_from_the_solution(name):
    fix = split_change({}, {name: File(b"x"), "calc.py": File(b"y")}, "sh ./check.sh", "")
    assert (list(fix.tests), list(fix.solution)) == ([name], ["calc.py"])


@pytest.mark.parametrize("name", "latest.py contest/a.py attestation.go Manifest.java spellcheck.py".split())
def test_names_that_only_resemble_a_test_are_the_fix(name):
    fix = split_change({name: File(b"old")}, {name: File(b"new")}, "python3 spellcheck.py", "")
    assert list(fix.solution) == [name]


def test_a_new_file_that_the_check_needs_is_a_test_unless_the_task_asks_for_it():
    merge = {name: File(b"x") for name in ("bin/report.py", "repro.csv")}
    fix = split_change({}, merge, "python3 bin/report.py --input=repro.csv", "Add report.py.")
    assert (list(fix.tests), list(fix.solution)) == (["repro.csv"], ["bin/report.py"])


def test_a_renamed_files_old_lines_a_changelog_and_a_lock_file_are_not_the_fix():
    head, entry = "def share(total, people):\n", "Shares cover the bill"
    merge = tree(**{"new.py": head + "    return up()\n", "CHANGELOG.md": entry, "uv.lock": "version = 2"})
    fix = split_change(tree(**{"old.py": head, "CHANGELOG.md": "", "uv.lock": ""}), merge, "pytest", "")
    assert fix.quoted_in(head + entry) == []
    renamed, gone = hunk_graders(fix)
    assert (renamed["path"], "return" in renamed["pattern"], gone["path"]) == ("new.py", True, "old.py")


def test_the_user_has_the_last_word_on_what_is_a_test():
    merge = {name: File(b"x") for name in ("golden/out.txt", "tests/helper.py")}
    fix = split_change({}, merge, "make", "", tests=["./golden/"], not_tests=["*/helper.py"])
    assert (list(fix.tests), list(fix.solution)) == (["golden/out.txt"], ["tests/helper.py"])


def test_a_quote_is_found_however_it_is_spaced_but_old_and_trivial_lines_are_none():
    fix = Fix(tree(a="total = sum(parts)\r\n"), tree(a="  total = sum(parts)\nshare = divmod(total, n);\nreturn x\n"))
    assert fix.quoted_in("Use `share=divmod(total,\r\n  n)` there") == ["share = divmod(total, n);"]
    assert fix.quoted_in("total = sum(parts) is wrong, and so is return x") == []


@given(st.text(max_size=60), st.text(max_size=60))
def test_every_hunk_grader_is_false_on_the_base_and_true_on_the_merge(before, after):
    for grader in hunk_graders(Fix(tree(a=before), tree(a=after))):
        assert match_pattern(grader["pattern"], [after], "").passed
        assert not match_pattern(grader["pattern"], [before], "").passed


@given(st.text(min_size=1).map(str.strip).filter(bool), st.integers(1, 9))
def test_the_statement_is_the_prompt_and_the_check_alone_decides(task, files):
    task = task.replace("\r", "") or "x"
    fix = Fix({}, {f"f{n}": File(b"x = 1") for n in range(files)})
    case = tomllib.loads(case_files(fix, task, EVIDENCE, None)["case.toml"].data.decode())
    assert case["prompt"].strip() == task.strip()
    check, *hunks = (grader["weight"] for grader in case["grader"])
    assert check / (check + sum(hunks)) >= case["threshold"]
    assert 0 < sum(hunks) / (check + sum(hunks)) <= 0.05


def test_a_check_gets_a_shell_only_if_it_needs_one():
    assert as_argv("pytest -k 'a or b'", "") == ["pytest", "-k", "a or b"]
    for command in ("make && make test", "CI=1 npm test", "cd app", "pytest tests/*.py"):
        assert as_argv(command, "") == ["sh", "-c", command]
    assert as_argv("source .venv/bin/activate && pytest", "")[0] == "bash"


def test_files_go_through_a_commit_unchanged(world):
    files = {
        ".gitattributes": File(b"* text eol=lf export-ignore\n"),
        ".gitignore": File(b"*\n"),
        'a "b"\n ü/run': File(b"x\r\n\0data 3\n", "executable"),
        "link": File(b"../elsewhere", "link"),
    }
    first = write_commit(world.repo, world.commit(), "sk*lls/a", tree(old="1"), "A <a@example.invalid>", "One")
    second = write_commit(world.repo, first, "sk*lls/a", files, "A <a@example.invalid>", "Two")
    assert read_commit(world.repo, second, "sk*lls/a") == files
    assert world.git("rev-parse", f"{second}:sk*lls/a") == tree_sha(files)


def test_a_tree_with_a_file_behind_a_link_is_refused(world):
    files = {"Out": File(b"../elsewhere", "link"), "out/x": File(b"")}
    commit = write_commit(world.repo, world.commit(), "a", files, "A <a@example.invalid>", "One")
    with pytest.raises(InputError, match="behind a link"):
        read_commit(world.repo, commit)

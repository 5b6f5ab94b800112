import argparse
from pathlib import Path

import pytest

from cli.reports.outputs import check_outputs, write_outputs
from protocol.errors import InputError
from tests.support.stored_runs import made_up, planned

REPORT = made_up([planned()], {"guide": {"with": 1, "without": 0}})[-1]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"junit": "."}, "is a folder"),
        ({"html": "file/under/report.html"}, "file is not a folder"),
        ({"junit": "new/same", "markdown": "new/../new/same"}, "--junit and --markdown name the same file"),
        ({"markdown": "x" * 300}, "too long"),
        ({"markdown": "dangling"}, "a link to nothing"),
    ],
)
def test_a_file_that_cannot_be_written_is_refused_beforehand(tmp_path, files, message):
    (tmp_path / "file").touch()
    (tmp_path / "dangling").symlink_to("no/such/place")
    with pytest.raises(InputError, match=message):
        check_outputs(argparse.Namespace(**{form: tmp_path / name for form, name in files.items()}))


def test_the_check_changes_nothing(tmp_path):
    (tmp_path / "old.xml").write_text("kept")
    check_outputs(argparse.Namespace(junit=tmp_path / "old.xml", html=tmp_path / "new" / "report.html"))
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("old.xml", "kept")]


def test_with_no_daemon_and_a_full_disk_it_writes_what_it_can(tmp_path):
    files = argparse.Namespace(junit=Path("/dev/full"), markdown=tmp_path / "a/b.md", html=tmp_path / "page.html")
    with pytest.raises(InputError, match="--junit /dev/full: No space left"):
        write_outputs(files, tmp_path / "state", REPORT)
    assert "PASS" in files.markdown.read_text()
    assert "Delta by case" in files.html.read_text()
    assert "The daemon had stopped" in files.html.read_text()
    assert not (tmp_path / "state").exists()

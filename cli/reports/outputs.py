"""The files that a run can write beside its verdict: --junit, --markdown and --html."""

import argparse
import os
import stat
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from protocol.errors import InputError
from protocol.reports import Report

if TYPE_CHECKING:
    from cli.reports.page.model import Page
    from cli.reports.summary import AnyReport

FORMS = {
    "junit": "JUnit XML, for a CI system's test view",
    "markdown": "Markdown, for a pull request or a step summary",
    "html": "one self-contained page, with every trial",
}


def add_outputs(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("report files")
    for form, purpose in FORMS.items():
        group.add_argument(f"--{form}", type=Path, metavar="FILE", help=purpose)


def check_outputs(arguments: argparse.Namespace, also: Iterable[str] = ()) -> None:
    """Refuse, before anything is spent, a file that could not be written afterwards. It changes nothing on disk."""
    taken: dict[str, str] = {}
    for form, path in chosen_outputs(arguments, also).items():
        if problem := _obstacle(path):
            raise InputError(f"--{form} {path}: {problem}")
        if (other := taken.setdefault(os.path.realpath(path), form)) != form:
            raise InputError(f"--{other} and --{form} name the same file, {path}")


def write_outputs(arguments: argparse.Namespace, state: Path, report: "AnyReport | Page") -> None:
    """Write every file that can be written, and then raise for those that could not. It never starts a daemon."""
    problems = []
    for form, path in chosen_outputs(arguments).items():
        content = _render(form, state, report)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(content, encoding="utf-8")  # In place: it may be a pipe, or a file that CI holds open.
        except OSError as error:
            problems.append(f"--{form} {path}: {error.strerror}")
    if problems:
        raise InputError("; ".join(problems))


def chosen_outputs(arguments: argparse.Namespace, also: Iterable[str] = ()) -> dict[str, Path]:
    """`also` names other options that take a file to write."""
    return {form: path for form in (*FORMS, *also) if (path := getattr(arguments, form, None))}


def _obstacle(path: Path) -> str | None:
    nearest = path.absolute()
    while True:
        try:
            is_folder = stat.S_ISDIR(nearest.stat().st_mode)
            break
        except (FileNotFoundError, NotADirectoryError):
            if nearest.is_symlink():
                return f"{nearest} is a link to nothing"
            nearest = nearest.parent
        except OSError as error:
            return error.strerror
    exists = nearest == path.absolute()
    if is_folder == exists:
        return "is a folder; name a file" if exists else f"{nearest} is not a folder"
    return None if os.access(nearest, os.W_OK) else f"{nearest} is not writable"


def _render(form: str, state: Path, report: "AnyReport | Page") -> str:
    """Most runs ask for no file, so each form is imported here."""
    if not isinstance(report, Report):
        from cli.reports import junit, markdown
        from cli.reports.page.render import render

        if form == "html":
            return render(report)
        return junit.summary_junit(report.summary) if form == "junit" else markdown.markdown(report.summary)
    if form == "html":
        from cli.reports.page import report_page

        return report_page(state, report)
    if form == "junit":
        from cli.reports.junit import report_junit

        return report_junit(report)
    from cli.reports.markdown import report_markdown

    return report_markdown(report)

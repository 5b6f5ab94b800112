"""The programs that a case runs. One that cannot start fails in both arms, and looks like a skill that does nothing."""

import os

from cli import agents
from cli.evals.collection import GradedCase
from protocol.trees import File


def commands_of(graded: GradedCase) -> list[tuple[str, ...]]:
    setup = graded.case.settings.setup
    return [*filter(None, [setup]), *(argv for grader in graded.graders for argv in grader.probes().commands)]


def missing_programs(graded: GradedCase) -> list[str]:
    case, problems = graded.case, []
    for argv in commands_of(graded):
        name = argv[0]
        if "/" in name and not os.path.isabs(name):
            # What the agent can still write or mend is left to it.
            files = case.scaffold if argv == case.settings.setup else case.checks
            problem = _script_problem(files.get(os.path.normpath(name)))
        elif agents.find_program(name) is None:
            advice = " (a command is a list of words, with no shell)" if " " in name else "; install it"
            problem = f"is not on PATH{advice}"
        else:
            continue
        if problem:
            problems.append(f"{case.source}: the program `{name}` {problem}")
    return list(dict.fromkeys(problems))


def _script_problem(script: File | None) -> str | None:
    if script is None:
        return None
    if script.kind == "file":
        return "is not executable; use chmod +x, or name its interpreter first"
    if script.data.startswith(b"#!") and script.data.partition(b"\n")[0].endswith(b"\r"):
        return "has CRLF line ends, so its #! line cannot work; save it with LF"
    return None

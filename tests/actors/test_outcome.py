import pytest

from actors.runs.outcome import inferred_outcome, skill_turns
from protocol.adapters.sessions import ClaudeSession
from protocol.records import Event


@pytest.mark.parametrize(
    ("commands", "committed", "outcome"),
    [
        ([], False, "unknown"),
        ([("pytest", 1), ("touch a.py", 0), ("pytest", 0)], False, "success"),
        ([("pytest", 0), ("touch a.py", 0)], False, "unknown"),
        ([("pytest", 0), ("rm -rf __pycache__", 0)], False, "success"),
        ([("pytest", 1), ("touch a.py", 0)], False, "unknown"),
        ([("pytest", 1), ("ruff check .", 0)], False, "failed"),
        ([("pytest", 1), ("ruff check tests/", 0)], False, "failed"),
        ([("go test ./...", 1), ("git add -A && git commit -m wip", 0)], True, "failed"),
        ([("pytest", 1), ("touch a.py", 0), ("git commit -am wip", 0)], True, "unknown"),
        ([("sh tests/run.sh", 1), ("git commit -am wip", 0)], True, "unknown"),
        ([("pytest", 1), ("pytest", 0), ("touch a.md", 0), ("git commit -am fix", 0)], True, "success"),
        ([("npm run build:latest", 0)], False, "unknown"),
        ([("./gradlew build -x test", 0)], False, "unknown"),
        ([("./gradlew testDebugUnitTest check", 0)], False, "success"),
        ([("xcodebuild test -scheme App", 0)], False, "success"),
        ([("cd app && npm test", 0)], False, "success"),
        ([("sh tests/run.sh", 0, "3 passed")], False, "success"),
        ([("./run_tests.sh", 1), ("cat a.py", 0)], False, "failed"),
        ([("pytest 2>&1 | tail -5", 0, "1 failed, 9 passed in 0.2s")], False, "failed"),
        ([("pytest 2>&1 | tail -5", 0, "9 passed in 0.2s")], False, "success"),
        ([("pytest || true", 0)], False, "unknown"),
        ([("pytest -q && git push", 1, "9 passed in 0.2s\nfatal: no remote")], False, "success"),
        ([("git commit -m fix", 0), ("git push", 1)], True, "success"),
        ([("python3 app.py", 1)], False, "failed"),
        ([("python3 app.py", 1), ("python3 app.py -v", 0)], False, "unknown"),
        ([("grep -r widget .", 1)], False, "unknown"),
    ],
)
def test_what_a_session_shows(commands, committed, outcome):
    trace = ClaudeSession()
    for key, (command, code, *output) in enumerate(commands):
        trace.call(key, "Bash", command=command, is_error=bool(code))
        trace.answered(key, "".join(output))
    calls = [(event, trace.test_results.get(key)) for key, event in trace.events.items()]
    assert inferred_outcome(calls, committed)[0] == outcome and not trace.outputs


def test_a_turn_that_also_did_work_is_no_skill_turn():
    events = [Event(tool="any", about_skills=about) for about in (True, True, True, False)]
    assert (skill_turns(events, [1, 1, 2, 2]), skill_turns(events)) == (1, 3)

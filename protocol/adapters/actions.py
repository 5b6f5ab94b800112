"""Classes a tool call by what it does."""

import re
from collections.abc import Sequence

from protocol.records import Action

_TOOLS: dict[Action, str] = {
    "read": "read view read_file read_many_files notebookread",
    "edit": "write edit multiedit notebookedit apply_patch patch replace write_file",
    "search": "grep glob ls find list view_image list_directory grep_search search_file_content",
    "exec": "bash shell exec exec_command write_stdin run_shell_command",
}
_ACTION_OF_TOOL = {tool: action for action, tools in _TOOLS.items() for tool in tools.split()}
_MOST_TELLING_FIRST: tuple[Action, ...] = ("verify", "edit", "exec", "search", "read", "other")

LOAD_TOOLS = frozenset({"get_skill", "skill", "activate_skill"})
SKILL_TOOLS = LOAD_TOOLS | {"search_skills"}
# Where a trial's skills are: in a dot folder of HOME, or beside the workspace once loaded through the gateway.
SKILLS_FOLDER = re.compile(r"(?:\.(?:claude|agents|codex|gemini|config/\w+|pi/agent)|/trial|/[0-9a-f]{12})/skills\b")


def classify_tool(tool: str, command: str | None) -> tuple[Action, ...]:
    action = _ACTION_OF_TOOL.get(tool.lower(), "other")
    if command and action in ("exec", "other"):
        from protocol.adapters.shell import classify_command

        return classify_command(command)
    return (action,)


def main_action(steps: Sequence[Action]) -> Action:
    return min(steps, key=_MOST_TELLING_FIRST.index)

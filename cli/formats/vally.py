"""Reads the `stimuli` of Vally's `eval.yaml`. A grader or a key that is not listed here is named, and not applied."""

import os
import re
import shlex
from collections import Counter
from pathlib import Path
from typing import Any

from cli.formats.case import Case
from cli.formats.draft import Draft
from cli.formats.fields import Fields, read_data
from cli.formats.javascript import from_javascript
from cli.formats.scope import Scope
from cli.formats.yaml_document import json_text
from cli.grading.graders.judge import FOR_THE_JUDGE
from protocol.adapters.actions import kind_of
from protocol.errors import InputError

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
_COPILOT_TOOLS = {"create": "write"}  # Vally's suites name the tools of GitHub Copilot.
_DOES_THE_TASK = "The work does all that the task asks, correctly."
_JUDGE_SETTINGS = ("model", "reasoning_effort", "provider", "scoring", "threshold", "evidence")


def load_cases(source: Path, scope: Scope) -> list[Case]:
    data = read_data(source)
    if not isinstance(data, dict) or "stimuli" not in data:
        return []
    stimuli = Fields(data, str(source)).each("stimuli")
    if not stimuli:
        raise InputError(f"{source}: `stimuli` is empty")
    shared = skills_loaded(data, source)
    loaded = [shared | skills_loaded(stimulus, source) for stimulus in stimuli]
    is_shared_out = scope.folder not in shared and any(scope.folder in each for each in loaded)
    return [
        _case(stimulus, data, Draft(source, f"{source}: stimulus {number}", scope), number)
        for number, (stimulus, skills) in enumerate(zip(stimuli, loaded, strict=True), 1)
        if not (is_shared_out and skills and scope.folder not in skills)
    ]


def skills_loaded(holder: object, source: Path) -> set[Path]:
    """The folders that a suite's or a stimulus's own environment lists."""
    place = (holder.get("agent_environment") or holder.get("environment")) if isinstance(holder, dict) else None
    names = place.get("skills") if isinstance(place, dict) else None
    return {Path(os.path.normpath(source.parent / str(name))) for name in (names if isinstance(names, list) else ())}


def _case(stimulus: Any, data: dict[str, Any], draft: Draft, number: int) -> Case:
    top, own = Fields(data, str(draft.source)), Fields(stimulus, draft.where)
    top.take("stimuli"), top.take("name"), top.take("type"), top.take("tags"), own.take("tags")
    name = " ".join((own.text("name") or str(number)).split())
    prompt, *replies = own.texts("turns") or [own.needed("prompt")]
    places = [_environment(each, draft) for each in (top, own)]
    needs = [key for place in places for key in ("git", "mcp_servers") if place.peek(key)]
    needs += [
        key for each in (top, own) for key in ("simulation", "attachments", "grading_environment") if each.peek(key)
    ]
    needs += ["dest_root" for place in places if '"dest_root": "assets"' in json_text(place.peek("files"))]
    if needs:
        return draft.not_run(name, f"its task needs `{needs[0]}`, which Harness cannot set up from this format")
    commands, env = list[str](), dict[str, str]()
    for place in places:
        place.take("skills")  # The command says what is tested.
        for one in place.tables("files"):
            one.take("dest_root")
            path, dest = draft.find("files", one.needed("src"), draft.source.parent), one.needed("dest")
            if draft.scope.is_part_of_the_skill(path):
                draft.not_applied.append(f"`files`: {path.name}, which is the skill's own, so only the with-arm has it")
            else:
                is_into_the_top = dest in (".", "./") and path.is_file()
                draft.copy("files", path, f"{dest}/{path.name}" if is_into_the_top else dest, replaces=True)
        commands += place.texts("commands")
        env |= place.take("env") if isinstance(place.peek("env"), dict) else {}
    scoring, limits = top.table("scoring"), own.table("constraints")
    _add_graders(own, scoring.table("weights"), draft)
    for key, expect in (("expect", True), ("reject", False)):
        for skill in limits.texts(f"{key}_skills"):
            draft.expect_load(skill, expect=expect)
        for tool in limits.texts(f"{key}_tools"):
            draft.add("tool_used", tool=_COPILOT_TOOLS.get(tool, tool), max=None if expect else 0)
    defaults = top.table(top.first_of("defaults", "config"))
    seconds = [_seconds(limits, "max_agent_duration"), _seconds(limits, "max_duration"), _seconds(defaults, "timeout")]
    return draft.case(
        name,
        prompt,
        [stimulus, commands, env, draft.graders],
        own,
        top,
        replies=replies or None,
        setup=["sh", "-c", " && ".join(f"sh -c {shlex.quote(each)}" for each in commands)] if commands else None,
        env={key: str(value or "") for key, value in env.items()},
        max_turns=limits.number("max_turns"),
        timeout_seconds=next(filter(None, seconds), None),
        threshold=scoring.number("threshold") or None,
    )


def _environment(holder: Fields, draft: Draft) -> Fields:
    """One that is given by its name is in the nearest `.vally.yaml`."""
    key = holder.first_of("agent_environment", "environment")
    if not isinstance(name := holder.peek(key), str):
        return holder.table(key)
    folders = (folder for folder in draft.source.parents if folder.is_relative_to(draft.scope.root))
    project = next((folder / ".vally.yaml" for folder in folders if (folder / ".vally.yaml").is_file()), None)
    named = Fields(read_data(project) or {}, str(project)).peek("environments") if project else None
    if not project or not isinstance(named, dict) or not isinstance(table := named.get(name), dict):
        raise holder.refusal(key, f"names {name}, which is not one of the `environments` of a .vally.yaml above it")
    files = [
        each | {"src": str(project.parent / str(each.get("src")))}
        for each in table.get("files") or ()
        if isinstance(each, dict)
    ]
    holder.take(key)
    return holder.inner(key, table | {"files": files})


def _seconds(fields: Fields, key: str) -> float | None:
    if (text := fields.text(key)) is None:
        return None
    if not (found := re.fullmatch(r"(\d+(?:\.\d+)?) ?(ms|s|m|h)", text.strip())):
        raise fields.refusal(key, "must be a time with its unit, such as 5m or 90s")
    return float(found[1]) * _SECONDS[found[2]]


def _add_graders(stimulus: Fields, weights: Fields, draft: Draft) -> None:
    """A type's weight is shared among its graders, and a grader's among the checks that it makes."""
    graders, rubric = stimulus.tables("graders"), stimulus.each("rubric")
    if rubric and not any(one.peek("type") in ("prompt", "panel") for one in graders):
        graders.append(Fields({"type": "prompt"}, draft.where))  # `vally compare` judges it.
    counts, is_weighted = Counter(one.needed("type") for one in graders), bool(weights.rest())
    for one in graders:
        kind, config, first = one.needed("type"), one.table("config"), len(draft.graders)
        weight = (weights.number(kind.replace("-", "_")) or 0) / counts[kind] if is_weighted else 1
        one.take("name")
        is_applied = one.peek("turn") is None and one.peek("scope") is None and _add(kind, config, rubric, draft)
        unknown = [key for key in config.rest() if key.rpartition(".")[2] not in (*_JUDGE_SETTINGS, "timeout")]
        if not is_applied or unknown:
            del draft.graders[first:]
            why = f", with `{unknown[0]}`" if is_applied else ""
            one.take_all()
            draft.leave_out(f"a grader of the type `{kind}`{why}", 0 if kind == "pairwise" else weight)
        for grader in (added := draft.graders[first:]):
            grader |= {"weight": weight / len(added)} if weight else {"scored": False}
            grader |= {} if (scored := one.flag("scored")) is None else {"scored": scored}
    weights.take_all()
    if "skill-invocation" in counts and counts.keys() <= {"skill-invocation", "completed", "exit-success"}:
        for grader in draft.graders:  # Any answer passes these, so it is a trigger case.
            grader.setdefault("scored", False)


def _add(kind: str, config: Fields, rubric: list[Any], draft: Draft) -> bool:
    base = kind.replace("-not-", "-")
    negate = base != kind if (given := config.flag("negate")) is None else given
    match base:
        case "output-contains":
            ignore_case = not config.flag("case_sensitive")
            return draft.try_add("contains", expected=config.text("substring"), ignore_case=ignore_case, negate=negate)
        case "output-matches":
            return draft.try_add("match", pattern=_pattern(config.text("pattern")), negate=negate)
        case "file-exists":
            return _is_plain_glob(config) and draft.try_add("file_exists", path=config.text("path"), absent=negate)
        case "file-contains" | "file-matches":
            pattern = re.escape(config.text("value") or "") if "contains" in base else _pattern(config.text("pattern"))
            file = {"target": "file", "path": config.text("path"), "or_absent": negate}
            return _is_plain_glob(config) and draft.try_add("match", pattern=pattern, negate=negate, **file)
        case "completed" | "exit-success":
            return draft.try_add("regex", pattern=r"\S")
        case "token-budget" | "turn-count":
            return draft.try_add("max_tokens" if base == "token-budget" else "max_turns", n=config.number("max"))
        case "skill-invocation":
            for key in ("required", "disallowed"):
                for name in config.texts(key):
                    draft.expect_load(name, expect=key == "required")
            return True
        case "tool-calls":
            keys = ("required", "disallowed")
            return all(_add_call(each, key == "required", draft) for key in keys for each in config.each(key))
        case "run-command":
            return _add_command(config, draft)
        case "prompt":
            told = (config.text("prompt") or "").strip()
            for sentence in rubric or [told or _DOES_THE_TASK]:
                draft.written_check("rubric", sentence, FOR_THE_JUDGE + told if told and rubric else "")
            return True
    return False


def _is_plain_glob(config: Fields) -> bool:
    return not re.search(r"[{\[(]|^!", str(config.peek("path")))


def _pattern(written: str | None) -> str:
    flags = re.match(r"\(\?([ims]+)\)", written or "")
    return from_javascript((written or "")[flags.end() if flags else 0 :], flags[1] if flags else "")


def _add_call(entry: Any, is_required: bool, draft: Draft) -> bool:
    """There a name is a pattern for Copilot's tools. Only one that means a single kind of tool carries over."""
    one = Fields(entry if isinstance(entry, dict) else {"name": entry}, draft.where)
    names = re.sub(r"\(\?i\)|\(\?:|[\^$()]", "", one.text("name") or "").split("|")
    kinds = {kind_of(_COPILOT_TOOLS.get(name, name)) for name in names}
    command, least = one.text("command"), one.number("min_count")
    if command and "bash" in kinds:  # Only a shell has a command, whatever else it is called.
        kinds = {"bash"}
    if len(kinds) > 1 or "" in kinds or one.rest():
        return False
    limits = {"min": least} if is_required else {"max": 0}
    return draft.try_add("tool_used", tool=kinds.pop(), command=command, **limits)


def _add_command(config: Fields, draft: Draft) -> bool:
    command = config.needed("command")
    argv = [command, *config.texts("args")] if "args" in config else ["sh", "-c", command]
    line = shlex.join(argv)
    folder, code = shlex.quote(config.text("sub_path") or "."), config.number("expected_exit_code") or 0
    script = f'cd {folder} || exit 1; out=$({line}); code=$?; printf "%s\\n" "$out"'
    script += f"; [ $code = {code} ] || exit $((code ? code : 1))"
    for text in config.texts("stdout_contains"):
        script += f'; case "$out" in *{shlex.quote(text)}*) ;; *) exit 1 ;; esac'
    return draft.try_add("command", run=["sh", "-c", script])

"""Turns what was watched into the redacted record of a run."""

import json
import re
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from actors.execution.monitor import AgentMonitor, Ending
from protocol.adapters.actions import is_about_skills, skill_folders
from protocol.messages.skills import SkillUse
from protocol.records import MAX_EVENTS, MAX_KEPT_TEXT_BYTES, MAX_PASSAGE_BYTES, MAX_SUMMARY_BYTES, Detail, Event, Run
from protocol.secrets.redaction import Redactor, fair_share, head_and_tail
from protocol.skills import SKILL_FILE, Skill

INSTALLED = "local"  # Stands as the repo of a skill in the agent's own skills folder.

_PLAIN_NAME = re.compile(r"\w[\w.:-]{0,99}")
_SLUG_IN_PATH = r"/([^/'\";&|]+?)(?=[/'\";&|]|\s+[&|;]|$)"  # After a folder of skills.

# Parts of a command that name a file, and show none of it.
_NOT_READING = re.compile(r"\b(git|ls|wc|cp|mv|rm|chmod|stat|touch|test|sed -i)\b[^;&|\n]*|>>? *\S+")


class Tested(NamedTuple):
    """Outside a trial nothing is tested, and the agent has whichever skills the user has installed for it."""

    skill_id: str = ""
    reachable: Sequence[Skill] | None = None
    is_in_force: bool = False  # It needs no loading.


def build_record(
    run: Run, ending: Ending, monitor: AgentMonitor, redactor: Redactor, use: SkillUse, tested: Tested
) -> tuple[Run, Detail]:
    """`use` is what the gateway saw."""
    trace, events = monitor.trace, _events(monitor, tested)
    if exposure := monitor.exposure:
        run = replace(
            run,
            skill_listed=exposure.was_listed,
            why_unlisted=exposure.why_unlisted(),
            description_shown=exposure.description_shown,
            control_exposed=exposure.saw_foreign,
        )
    run = replace(
        with_progress(run, monitor, redactor),
        waiting_for=None,
        outcome=ending.outcome,
        reason=ending.reason and head_and_tail(redactor.text(ending.reason), MAX_SUMMARY_BYTES),
        error_class=ending.error_class,
        exit_code=monitor.exit_code,
        wall_seconds=monitor.wall_seconds,
        skills_shown=tuple(sorted(use.shown)),
        skills_loaded=tuple(sorted(_loads(events, monitor, tested).union(use.loaded))),
    )
    final = redactor.text(trace.final or "", MAX_KEPT_TEXT_BYTES)
    outputs = _kept_passages([trace.outputs.get(key, "") for key in list(trace.events)[:MAX_EVENTS]], redactor)
    inputs = _kept_inputs([trace.inputs.get(key, {}) for key in list(trace.events)[:MAX_EVENTS]], redactor)
    messages = list(trace.messages.values())
    texts = _kept_passages([message.text for message in messages], redactor)
    detail = Detail(
        events=tuple(
            replace(redacted_event(event, redactor), input=given, output=output)
            for event, given, output in zip(events, inputs, outputs, strict=True)
        ),
        messages=tuple(replace(one, text=text) for one, text in zip(messages, texts, strict=True)),
        final=final,
        final_intact=final == (trace.final or ""),
        stderr=monitor.stderr.text(redactor)[-4 * MAX_SUMMARY_BYTES :],
    )
    return run, detail


def loaded_so_far(monitor: AgentMonitor, tested: Tested) -> set[str]:
    """By the agent's own doing."""
    return _loads(_events(monitor, tested), monitor, tested._replace(is_in_force=False))


def _events(monitor: AgentMonitor, tested: Tested) -> list[Event]:
    return [_with_loads(event, tested.reachable) for event in list(monitor.trace.events.values())[:MAX_EVENTS]]


def _loads(events: Sequence[Event], monitor: AgentMonitor, tested: Tested) -> set[str]:
    tested_id, skills, in_force = tested
    # For the gateway's own tool, the gateway's word stands.
    traced = {skill for event in events if event.tool != "get_skill" for skill in event.skills}
    traced.update(_ids(monitor.trace.invoked, skills), [tested_id] if in_force else ())
    if monitor.exposure is None:
        return traced
    return traced | {tested_id} if monitor.exposure.was_loaded(by_trace=tested_id in traced) else traced - {tested_id}


def with_progress(run: Run, monitor: AgentMonitor, redactor: Redactor) -> Run:
    """What the run has done and spent so far."""
    trace = monitor.trace
    served, cost, relay = trace.served_model(), monitor.spending.cost, monitor.relay
    if relay and relay.requests:
        run = replace(
            run,
            rests_on_trace=False,
            rate_limits=relay.rate_limits,
            waited_seconds=round(relay.waited.seconds, 3),
            waiting_for=relay.waiting_for and redactor.text(relay.waiting_for, 200),
            gave_up=relay.gave_up,
        )
    return replace(
        run,
        served_model=served and redactor.text(served, 200),
        turns=trace.main_turns() or None,
        tool_calls=len(trace.events),
        tool_errors=sum(event.is_error for event in trace.events.values()),
        usage=trace.usage(),
        cost_usd=cost.usd if cost else None,
        known_cost_usd=monitor.spending.known_usd,
        cost_source=cost.source if cost else "estimated" if monitor.spending.is_estimate else "unknown",
        priced_as=cost.priced_as if cost else None,
        on_subscription=monitor.on_subscription,
        on_extra_usage=trace.on_extra_usage,
        model_answered=trace.has_answer(),
        went_silent=monitor.went_silent,
        resets_at=relay.resets_at if relay else trace.resets_at,
        unparsed_lines=trace.unparsed_lines,
    )


def redacted_event(event: Event, redactor: Redactor) -> Event:
    tool, summary = redactor.text(event.tool, 200), redactor.text(event.summary, MAX_SUMMARY_BYTES)
    return replace(event, tool=tool, server=redactor.text(event.server, 200), summary=summary)


def _kept_inputs(inputs: Sequence[object], redactor: Redactor) -> list[str]:
    """Each text is masked as it was written, and then the whole, where a key's name can give a secret away."""
    written = (json.dumps(redactor.within(given), ensure_ascii=False, separators=(",", ":")) for given in inputs)
    texts = [redactor.text(text) for text in written]
    each = fair_share(map(len, texts), MAX_KEPT_TEXT_BYTES)
    return [text[:each] for text in texts]


def _kept_passages(texts: Sequence[str], redactor: Redactor) -> list[str]:
    """Masked, and then cut. Where all together are too long, the longest give way."""
    masked = [text and redactor.text(text) for text in texts]
    each = min(MAX_PASSAGE_BYTES, fair_share([len(text.encode()) for text in masked], MAX_KEPT_TEXT_BYTES))
    return [head_and_tail(text, each) for text in masked]


def _ids(names: set[str], skills: Sequence[Skill] | None) -> tuple[str, ...]:
    if skills is None:
        return tuple(f"{INSTALLED}/{name}" for name in sorted(names) if _PLAIN_NAME.fullmatch(name))
    return tuple(s.id for s in skills if "*" in names or names & {s.id, s.slug, s.name}) if names else ()


def _with_loads(event: Event, skills: Sequence[Skill] | None) -> Event:
    """Name the skills that a call loaded: by a skill tool, or by reading their SKILL.md."""
    names, tool = set(event.skills), event.tool.lower()
    in_skills_folder = skill_folders().search(event.summary) is not None
    if event.kind == "skill":
        names.add(event.summary)
    elif {"read", "exec"} & set(event.steps) and in_skills_folder:
        is_path = not re.search(r"\s", event.summary) or event.kind != "bash"
        reading = event.summary if is_path else _NOT_READING.sub("", event.summary)
        names.update(
            re.findall(f"(?:skills|{skill_folders().pattern}){_SLUG_IN_PATH}", reading) if SKILL_FILE in reading else ()
        )
    failed = event.is_error and len(event.steps) < 2  # A compound command can fail after it has read the skill.
    ids = () if failed or (skills is None and tool == "get_skill") else _ids(names, skills)
    if is_about_skills(event.kind) or (in_skills_folder and set(event.steps) <= {"read", "search", "other"}):
        # Reading a skill is not reading the task's files: it must not satisfy a grader in one arm only.
        return replace(event, skills=ids, about_skills=True, action="other", steps=("other",))
    return replace(event, skills=ids)

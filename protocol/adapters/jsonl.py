"""Any agent that prints Harness's open trace format."""

from typing import get_args

from protocol.adapters.base import Adapter, Launch, LaunchContext
from protocol.adapters.trace import Failure, Trace, api_failure, subject_of
from protocol.errors import AGENT_FAILURES, ErrorClass
from protocol.models.responses import Json, Turn, count, dollars, text
from protocol.records import Action, Usage


class JsonlTrace(Trace):
    reports_turns = False
    strict = False

    def read(self, event: Json) -> None:
        match event["type"]:
            case "tool_call":
                self.call(
                    len(self.events),
                    event["tool"],
                    command=event.get("command"),
                    subject=subject_of(event),
                    action=event.get("action") if event.get("action") in get_args(Action) else None,
                    skill=event.get("skill"),
                    is_error=bool(event.get("is_error")),
                )
                self.answered(len(self.events) - 1, event.get("output"))
            case "message":
                self.said(len(self.messages), event["text"])
            case "turn":
                model, provider = (text(event[name]) if event.get(name) else None for name in ("model", "provider"))
                self.turns[len(self.turns)] = Turn(model, _usage(event), dollars(event.get("cost_usd")), provider)
            case "result" if event.get("is_error"):
                self.failure = api_failure(str(event.get("text") or "the agent reported an error"))
                if event.get("error_class") in get_args(ErrorClass):
                    self.failure = Failure(self.failure.message, event["error_class"])
                elif self.failure.error_class not in AGENT_FAILURES and (
                    self.failure.error_class == "setup" or self.turns or self.events
                ):
                    # The words may be about the task, such as a page that gave 404: no reason to stop the suite.
                    self.failure = Failure(self.failure.message)
            case "result":
                self.final, self.failure = text(event["text"]), None
                last = next(reversed(self.messages.values()), None)
                if not (last and last.role == "agent" and last.text == self.final):
                    self.said(len(self.messages), self.final)
            case _:
                self.unparsed_lines += 1


def _usage(turn: Json) -> Usage | None:
    if turn.get("tokens_in") is None and turn.get("tokens_out") is None:
        return None
    tokens_in = count(turn.get("tokens_in"))
    cached = min(tokens_in, count(turn.get("tokens_cached")))
    return Usage(input=tokens_in - cached, cache_read=cached, output=count(turn.get("tokens_out")))


def gateway_variables(context: LaunchContext) -> dict[str, str]:
    return {"HARNESS_MCP_URL": context.gateway.url, "HARNESS_MCP_TOKEN": context.gateway.token}


def launch(context: LaunchContext) -> Launch:
    arguments = (context.target.command or ())[1:]
    model = {"HARNESS_MODEL_URL": context.target.base_url} if context.target.base_url else {}
    return Launch([context.program, *arguments, *context.target.args], gateway_variables(context) | model)


ADAPTER = Adapter(launch=launch, trace=JsonlTrace, reports_cost=None)

"""Turns stored records into OTLP. Ids follow from the records' own, so a span that is sent twice is the same span."""

import hashlib
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import msgspec
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import Link, SpanContext, Status, StatusCode, TraceFlags

from protocol import VERSION
from protocol.messages.history import StoredRun, StoredSuiteRun
from protocol.records import Trial
from protocol.secrets.redaction import Redactor

# Fields are exported by name, so that one added to a record later does not leave the machine unasked.
_TRIAL = (
    "suite_run_id repo skill skill_version case case_version arm trial attempt target adapter model served_model "
    "agent_version delivery sandbox run_id config_hash reused_from skill_loaded outcome reason score passed turns "
    "tool_calls tool_errors tokens_in tokens_out cost_usd judge_cost_usd wall_seconds"
)
_GRADE = "type passed weight counted votes evidence"
_RUN = (
    "run_id name kind trigger harness adapter model served_model agent_version sandbox outcome reason error_class "
    "exit_code turns tool_calls tool_errors cost_usd skills_shown skills_loaded"
)
_QUOTING = ("reason", "evidence")  # These can quote a prompt, or the agent's work.
_WENT_WRONG = ("failed", "timed_out", "interrupted", "model_mismatch", "model_unattested")
_RESOURCE = Resource({"service.name": "harness", "service.version": VERSION})
_span = partial(ReadableSpan, resource=_RESOURCE, instrumentation_scope=InstrumentationScope("harness", VERSION))


def _ids(trace: str, *span: object) -> SpanContext:
    trace_id = int.from_bytes(hashlib.sha256(trace.encode()).digest()[:16])
    span_id = int.from_bytes(hashlib.sha256(repr((trace, span)).encode()).digest()[:8])
    return SpanContext(trace_id, span_id, is_remote=False, trace_flags=TraceFlags(TraceFlags.SAMPLED))


class Batch:
    """The spans of one request."""

    def __init__(self, *, omit_prompts: bool) -> None:
        self._omitted = _QUOTING if omit_prompts else ()
        self._spans: list[ReadableSpan] = []

    def encoded(self) -> bytes:
        body: bytes = encode_spans(self._spans).SerializeToString()
        return body

    def add_suite(self, stored: StoredSuiteRun) -> None:
        suite = stored.suite_run
        end = max((_times(trial, suite.started_at)[1] for trial in stored.trials), default=suite.started_at)
        fields = self._fields(suite, "suite_run_id kind title verdict cost_usd")
        ids, failed = _ids(f"suite {suite.suite_run_id}"), suite.verdict == "partial"
        self._add("suite run", ids, None, (suite.started_at, end), fields, failed=failed)

    def add_trial(self, trial: Trial, suite_start: float) -> None:
        trace = f"suite {trial.suite_run_id}"
        ids, times = _ids(trace, trial.measurement, trial.run_id), _times(trial, suite_start)
        links = [Link(_ids(f"run {trial.run_id}"))]
        self._add("trial", ids, _ids(trace), times, self._fields(trial, _TRIAL), links, failed=trial.outcome == "error")
        for number, grade in enumerate(trial.graders):  # Graders are not timed: each is a moment at the trial's end.
            own = _ids(trace, trial.measurement, trial.run_id, number)
            fields = self._fields(grade, _GRADE, "harness.grader")
            self._add(f"grader {grade.type}", own, ids, (times[1], times[1]), fields, failed=grade.passed is None)

    def add_run(self, stored: StoredRun, events_sent: int = 0) -> None:
        run, trace = stored.run, f"run {stored.run.run_id}"
        fields = self._fields(run, _RUN)
        if run.usage:
            fields |= {"harness.tokens_in": run.usage.tokens_in, "harness.tokens_out": run.usage.output}
        times = (run.started_at, run.started_at + (run.wall_seconds or 0))
        self._add("run", _ids(trace), None, times, fields, failed=run.outcome in _WENT_WRONG)
        for number, event in enumerate(stored.detail.events[events_sent:] if stored.detail else (), events_sent):
            at, fields = run.started_at + event.at, self._fields(event, "tool action is_error")
            self._add(f"tool {event.action}", _ids(trace, number), _ids(trace), (at, at), fields, failed=event.is_error)

    def _fields(self, record: msgspec.Struct, names: str, prefix: str = "harness") -> dict[str, Any]:
        values = {name: getattr(record, name) for name in names.split() if name not in self._omitted}
        return {
            f"{prefix}.{name}": Redactor().text(value) if name in _QUOTING else value
            for name, value in values.items()
            if value is not None and value != ()
        }

    def _add(
        self,
        name: str,
        ids: SpanContext,
        parent: SpanContext | None,
        times: tuple[float, float],
        fields: Mapping[str, Any],
        links: Sequence[Link] = (),
        *,
        failed: bool,
    ) -> None:
        start, end = (max(0, round(time * 1e9)) for time in times)
        status = Status(StatusCode.ERROR if failed else StatusCode.UNSET)
        span = _span(name, ids, parent, attributes=fields, links=links, start_time=start, end_time=end, status=status)
        self._spans.append(span)


def _times(trial: Trial, suite_start: float) -> tuple[float, float]:
    if trial.started_at < suite_start:  # Reused or regraded: it took none of this suite run's time.
        return suite_start, suite_start
    return trial.started_at, trial.started_at + (trial.wall_seconds or 0)

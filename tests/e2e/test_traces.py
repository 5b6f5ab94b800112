"""Span export, to a receiver that decodes OTLP's own protobuf."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from protocol.messages.operations import GetExportStatus
from tests.support.daemon_parts import reported, result
from tests.support.service import Service
from tests.support.world import ANSWER_IS_RIGHT, HELPED, wait_until


class Receiver(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.connections, self.status, self.requests = 0, 200, []

    def verify_request(self, *_):
        self.connections += 1
        return True

    def spans(self, name):
        resources = [resource for _, request in self.requests for resource in request.resource_spans]
        assert all(attributes(each.resource)["service.name"] == "harness" for each in resources)
        return [s for each in resources for scope in each.scope_spans for s in scope.spans if s.name.startswith(name)]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = ExportTraceServiceRequest.FromString(self.rfile.read(int(self.headers["Content-Length"])))
        status = self.server.status if self.path == "/v1/traces" else 404
        if status == 200:
            self.server.requests.append((self.headers, request))
        self.send_response(status)
        self.end_headers()


def attributes(holder):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in holder.attributes}


@pytest.fixture
def receiver():
    with Receiver() as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


def test_a_private_daemon_exports_the_span_tree_before_it_goes(world, receiver):
    env_file = world.env_file("otel.env", OTEL_EXPORTER_OTLP_HEADERS="Authorization=Bearer%20abc, x-team=evals")
    world.configure(
        telemetry={"traces": True, "endpoint": receiver.url, "env_file": env_file}, eval={"export_telemetry": True}
    )
    world.agent(f"emit('tool_call', tool='bash', command='cat private-plans'); {HELPED}")
    world.case(ANSWER_IS_RIGHT, {"type": "max_turns", "n": 5})

    report = world.json("eval", "run", "--private", "--fixed", "--trials", 2)

    (root,), trials, runs = map(receiver.spans, ("suite run", "trial", "run"))
    assert attributes(root)["harness.suite_run_id"] == report["suite_run_id"]
    assert sorted((a["harness.arm"], a["harness.trial"], a["harness.score"]) for a in map(attributes, trials)) == [
        ("with", 1, 1),
        ("with", 2, 1),
        ("without", 1, 0.5),
        ("without", 2, 0.5),
    ]
    for trial in trials:
        assert (trial.trace_id, trial.parent_span_id) == (root.trace_id, root.span_id)
        assert (
            root.start_time_unix_nano
            <= trial.start_time_unix_nano
            < trial.end_time_unix_nano
            <= root.end_time_unix_nano
        )
        graders = [
            s for s in receiver.spans("grader") if (s.trace_id, s.parent_span_id) == (root.trace_id, trial.span_id)
        ]
        assert [span.name for span in graders] == ["grader final_regex", "grader max_turns"]
        (run,) = (
            run for run in runs if (run.trace_id, run.span_id) == (trial.links[0].trace_id, trial.links[0].span_id)
        )
        assert run.trace_id != root.trace_id
        assert attributes(run)["harness.run_id"] == attributes(trial)["harness.run_id"]
        assert any(tool.parent_span_id == run.span_id for tool in receiver.spans("tool"))
    for headers, request in receiver.requests:
        assert (headers["Authorization"], headers["x-team"]) == ("Bearer abc", "evals")
        assert "private-plans" not in str(request)
        assert "Fix the widget" not in str(request)


def test_without_consent_there_is_no_connection_whatever_the_environment_says(world, receiver):
    ambient = {"OTEL_EXPORTER_OTLP_ENDPOINT": receiver.url, "OTEL_TRACES_EXPORTER": "otlp"}
    destination = {"traces": True, "endpoint": receiver.url}
    with Service(world, ambient) as service:
        for telemetry, own in [
            ({}, {}),
            ({"export_all": True}, {"export_telemetry": True}),
            ({"endpoint": receiver.url, "export_all": True}, {"export_telemetry": True}),
            (destination, {}),
            (destination | {"export_all": True}, {"export_telemetry": False}),
        ]:
            world.config |= {"telemetry": telemetry, "eval": own}
            world.configure()
            service.ask(reported(result(5)))
            assert (service.ask(GetExportStatus()).traces_waiting, receiver.connections) == (0, 0)
        world.configure(eval={"export_telemetry": True})
        service.ask(reported(result(5), suite_run_id="consented"))
    assert [attributes(span)["harness.suite_run_id"] for span in receiver.spans("")] == ["consented"]


def test_traces_wait_out_an_outage_and_a_restart_unless_consent_is_withdrawn(world, receiver):
    world.configure(telemetry={"traces": True, "endpoint": f"{receiver.url}/v1/traces/", "export_all": True})
    receiver.status = 503
    with Service(world) as service:
        service.ask(reported(result(5), suite_run_id="withdrawn"))
        assert "answered 503" in wait_until(lambda: service.ask(GetExportStatus()).traces_error)
        world.configure(telemetry={"export_all": False})
        wait_until(lambda: not service.ask(GetExportStatus()).traces_waiting)
        world.configure(telemetry={"export_all": True})
        service.ask(reported(result(5), suite_run_id="kept"))
    receiver.status = 200
    with Service(world):
        wait_until(lambda: receiver.requests)
    assert [attributes(span)["harness.suite_run_id"] for span in receiver.spans("")] == ["kept"]


def test_an_everyday_run_follows_its_own_table_and_omit_prompts_holds(world, receiver):
    world.agent("emit('result', text='could not read private-plans', is_error=True)")
    table = {"harness": "jsonl", "command": world.config["eval_target"]["mine"]["command"], "prompt": "Tidy."}
    world.configure(
        telemetry={"traces": True, "endpoint": receiver.url, "export_all": True, "omit_prompts": True},
        harness={"open": table, "closed": table | {"export_telemetry": False}},
    )
    for name in ("closed", "open"):
        world.run("run", name)
    world.stop_daemon()
    assert [attributes(span)["harness.harness"] for span in receiver.spans("")] == ["open"]
    assert "private-plans" not in str(receiver.requests)

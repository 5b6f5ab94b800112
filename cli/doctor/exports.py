"""Says where metrics and traces go, and whether they get there."""

from cli.client import Client
from cli.doctor import Diagnosis
from cli.text import plural
from protocol.config import Config
from protocol.config.daemon import ServerConfig
from protocol.messages.control import GetStatus
from protocol.messages.operations import ExportStatus, GetExportStatus


async def check(client: Client, config: Config) -> list[Diagnosis]:
    status = await client.ask(GetExportStatus())
    is_service = (await client.ask(GetStatus())).is_service
    return [_metrics(status, config, is_service), _traces(status, config)]


def _metrics(status: ExportStatus, config: Config, is_service: bool) -> Diagnosis:
    if status.metrics_error:
        return Diagnosis("metrics", "fail", f"{status.metrics_error}. Free it, or change [server] metrics_listen")
    if config.server.metrics_address() is None:
        return Diagnosis("metrics", "ok", "turned off")
    if not is_service:
        asked_for = config.server.metrics_listen != ServerConfig().metrics_listen
        return Diagnosis("metrics", "warn" if asked_for else "ok", "served only while `harnessd` runs as a service")
    return Diagnosis("metrics", "ok", f"served at {status.metrics_url or config.server.metrics_listen}")


def _traces(status: ExportStatus, config: Config) -> Diagnosis:
    telemetry = config.telemetry
    choices = [config.eval.export_telemetry, *(harness.export_telemetry for harness in config.harness.values())]
    if not telemetry.traces:
        if telemetry.endpoint or telemetry.export_all or any(choices):
            return Diagnosis("traces", "warn", "none is exported: that needs [telemetry] traces = true and an endpoint")
        return Diagnosis("traces", "ok", "none is exported")
    if not any(map(telemetry.allows, [None, *choices])):
        return Diagnosis("traces", "warn", "none is exported: set [eval] export_telemetry or [telemetry] export_all")
    waiting = f"{plural(status.traces_waiting, 'trace')} waiting"
    if status.traces_error:
        return Diagnosis("traces", "warn", f"{status.traces_error}; {waiting}")
    return Diagnosis("traces", "ok", f"exported to {telemetry.endpoint} (not tried); {waiting}")

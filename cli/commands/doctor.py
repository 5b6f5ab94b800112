import argparse
import importlib
import pkgutil

import trio

from cli import doctor
from cli.client.connection import open_client
from cli.doctor import Diagnosis
from cli.doctor.connections import unrecorded_sessions
from cli.terminal import show_fields, show_verdict
from cli.text import plural
from protocol.config import Config, load_config
from protocol.errors import HarnessError, InputError, describe
from protocol.messages.control import GetStatus
from protocol.system import locations


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "exit codes: 0 nothing failed; 1 a check failed; 2 the config does not load"


def run(arguments: argparse.Namespace) -> int:
    path = locations.config_file()
    try:
        config = load_config(path)
    except InputError as error:
        findings, code = [Diagnosis("config", "fail", str(error)), *unrecorded_sessions()], 2
    else:
        findings = [Diagnosis("config", "ok", str(path) if path.exists() else f"none at {path}, and none is needed")]
        trio.run(_examine, config, findings)
        code = int(any(finding.status == "fail" for finding in findings))
    if arguments.json:
        show_fields(ok=code == 0, checks=findings)
    else:
        for finding in findings:
            show_verdict(finding.status, f"{' ' * (4 - len(finding.status))}{finding.name}: {finding.detail}")
    return code


async def _examine(config: Config, findings: list[Diagnosis]) -> None:
    try:
        async with open_client(locations.state_dir()) as client:
            status = await client.ask(GetStatus())
            findings.append(Diagnosis("daemon", "ok", f"pid {status.pid}, state in {status.state_dir}"))
            if not status.is_service and locations.has_service(locations.state_dir()):
                waiting = "metrics and the schedule are off until the work under way ends, and `harnessd` takes over"
                findings.append(Diagnosis("service", "warn", waiting))
            if status.config_file != str(locations.config_file()):
                findings.append(Diagnosis("daemon config", "warn", f"it reads another file: {status.config_file}"))
            if status.config_error:
                findings.append(Diagnosis("daemon config", "fail", f"an older one is in force: {status.config_error}"))
            findings += [
                Diagnosis(f"actor {a.name}", "warn", f"{plural(a.restarts, 'restart')}, the last after: {a.last_error}")
                for a in status.actors
                if a.restarts
            ]
            for module in pkgutil.iter_modules(doctor.__path__, f"{doctor.__name__}."):
                try:
                    findings += await importlib.import_module(module.name).check(client, config)
                except HarnessError as error:  # The other checks may still say why.
                    findings.append(Diagnosis(module.name.rpartition(".")[2], "fail", str(error)))
    except* HarnessError as errors:
        findings += [Diagnosis("daemon", "fail", describe(errors)), *unrecorded_sessions()]

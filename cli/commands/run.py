import argparse
import signal
import sys
from pathlib import Path

import msgspec

from cli.arguments import options
from cli.client import daemon
from cli.commands.runs import show_ending
from cli.planning.targets import Choice, choose_targets
from cli.runs import supervised_run
from cli.terminal import note, show, show_fields
from protocol.config import Config, anchored, load_config
from protocol.config.harnesses import Harness, seconds_of
from protocol.errors import InputError
from protocol.files.decoding import read_text, suggest
from protocol.messages.everyday import DailyLimits
from protocol.messages.history import GetRun
from protocol.messages.runs import Caps
from protocol.system import locations


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "harness run (NAME [PROMPT] | --agent ADAPTER PROMPT) [options]"
    parser.epilog = (
        "Ctrl-C or SIGTERM ends the run. A closed terminal does not: `harness attach` and `stop` reach it.\n\n"
        "exit codes: 0 finished; 1 failed; 2 bad usage or config; 3 stopped, capped or skipped"
    )
    add = parser.add_argument
    # With nargs="?", argparse would refuse an option between the two.
    for word, about in (("NAME", "a [harness.NAME] table"), ("PROMPT", "the task, in quotes, or - for standard input")):
        add("words", action="append", metavar=word, help=about).required = False
    add("--agent", metavar="ADAPTER", help="run this agent with no config, such as claude-code or codex")
    add("--model", metavar="M", help="the model to ask for")
    add("--workdir", type=Path, metavar="DIR", help="where it works (default: the table's, or here)")
    add("--auto-accept", action="store_true", help="turn its permission prompts off, with no sandbox")
    add("--sandbox", action="store_true", help="prompts off, a fresh HOME, and only its directory to write in")
    options.add_count(parser, "--max-turns", "stop it after this many model responses")
    options.add_cost_cap(parser, "stop it above this cost")
    options.add_count(parser, "--max-tokens", "stop it above this many tokens")
    add("--timeout", metavar="TIME", help="stop it after this long, such as 90s or 20m (default: 1h)")
    add("-d", "--detach", action="store_true", help="print the run's id and leave it running")


def run(arguments: argparse.Namespace) -> int:
    config = load_config()
    table, choice, words = _chosen(config, arguments)
    try:
        seconds = seconds_of(arguments.timeout or str(table.timeout))
    except ValueError as error:
        raise InputError(str(error)) from None
    sandbox, auto_accept = arguments.sandbox or table.sandbox, arguments.auto_accept or table.auto_accept
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # As from `timeout`, or a CI job that is cancelled.
    run_id = supervised_run.start(
        config,
        choice,
        _prompt(table, choice.name, words),
        arguments.workdir or (_beside_config(table.workdir) if table.workdir else Path()),
        sandbox=sandbox,
        auto_accept=auto_accept,
        trigger="manual",
        caps=Caps(
            seconds=seconds,
            turns=arguments.max_turns or table.max_turns,
            cost_usd=arguments.max_cost_usd or table.max_cost_usd,
            tokens=arguments.max_tokens or table.max_tokens,
        ),
        limits=DailyLimits(runs=table.max_runs_per_day, cost_usd=table.daily_cost_usd),
    )
    if arguments.detach and not supervised_run.has_ended(run_id):
        show_fields(run_id=run_id, outcome="running") if arguments.json else show(run_id)
        return 0
    try:
        stored = supervised_run.follow_or_stop(run_id)
    except KeyboardInterrupt:
        stored = daemon.ask(GetRun(run_id))
    if stored.run.tool_errors and not (sandbox or auto_accept):
        note(
            "Some tool calls failed. Nobody answers permission prompts here, so what the agent's settings do not "
            "allow is refused; see --sandbox and --auto-accept."
        )
    return show_ending(stored, as_json=arguments.json)


def _chosen(config: Config, arguments: argparse.Namespace) -> tuple[Harness, Choice, list[str]]:
    """The table, the agent, and the words that are left for the prompt."""
    if arguments.agent:
        if len(arguments.words or ()) > 1:
            raise InputError("--agent takes one PROMPT, in quotes, and no NAME")
        (choice,) = choose_targets(config, (), [arguments.agent], arguments.model)
        return Harness(adapter=choice.target.adapter), choice, arguments.words or []
    tables = {name: table for name, table in config.harness.items() if table.adapter}
    name, *words = arguments.words or [""]
    if name not in tables:
        known = f"; {suggest(name, tables)}" if tables else ""
        problem = f"{locations.config_file()} has no [harness.{name}] to run{known}" if name else f"name a run{known}"
        raise InputError(f'{problem}\nWith no config: harness run --agent claude-code "PROMPT"')
    table = tables[name]
    if arguments.model and table.model_pin:
        raise InputError(f"--model cannot override `harness.{name}.model_pin`")
    target = msgspec.structs.replace(table.target(), model=arguments.model or table.model)
    # The shell's key is for the agent's own provider, and goes to no other address.
    return table, Choice(name, target, from_shell=not (table.env_file or table.base_url), table="harness"), words


def _prompt(table: Harness, name: str, words: list[str]) -> str:
    if words == ["-"]:
        return sys.stdin.buffer.read().decode("utf-8-sig", errors="replace")
    if words:
        return words[0]
    if table.prompt_file:
        return read_text(_beside_config(table.prompt_file))
    if table.prompt is None:
        raise InputError(f"{name} has no prompt: give one after it, in quotes, or - for standard input")
    return table.prompt


def _beside_config(path: str) -> Path:
    return Path(anchored(path, locations.config_file().parent))

import argparse
import tempfile
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Literal

import msgspec

from cli.arguments.measuring import add_measuring, chosen_options
from cli.cases.check import check_cases
from cli.distill import vetting
from cli.distill.candidate import Candidate, read_candidate
from cli.distill.destination import find_destination
from cli.distill.dossier import dossier
from cli.distill.proposal import Proposal
from cli.distill.settings import add_settings, chosen_settings
from cli.distill.vetting import Held
from cli.measuring.evaluation import measure
from cli.reports.summary import show_summary, summarise
from cli.skills.lint import lint_skill
from cli.subjects.finder import no_cases_for
from cli.subjects.skill_folder import SkillFolder
from cli.terminal import note, show, show_json
from cli.text import plural
from cli.vcs.forge.repository import Repository
from cli.vcs.forge.servers import known_servers, require_server, token_variable
from protocol.config import Config, load_config
from protocol.config.distill import DistillConfig
from protocol.errors import HarnessError, InputError
from protocol.records import Record
from protocol.reports import EXIT_CODES
from protocol.reports.skills import SkillReport
from protocol.system import locations

EXAMPLES = """\
examples:
  harness distill propose skills/money --agent claude-code --dry-run
  harness distill propose drafts/money --to https://github.com/acme/skills --target claude --target codex

exit codes: 0 proposed, or nothing new; 1 held back; 2 bad usage, config or token; 3 partial, or the forge failed"""


class Proposed(Record, frozen=True, kw_only=True):
    schema: int = 1
    action: Literal["opened", "updated", "unchanged", "dry_run", "held"]
    held: str | None = None
    reason: str
    pull_url: str | None = None
    dossier: str | None = None
    report: SkillReport | None = None


_UNCHANGED = Proposed(action="unchanged", reason="the skill repo already has exactly this skill")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = EXAMPLES
    parser.add_argument("skill", type=Path, metavar="SKILL_DIR")
    parser.add_argument("--to", metavar="REPO", help="a [skill_repo] or a URL (default: `to`, else this `origin`)")
    parser.add_argument("--dry-run", action="store_true", help="run the suite and print the dossier; push nothing")
    parser.add_argument("--public-evidence", action="store_true", help="its evidence may be shown in a public repo")
    parser.add_argument("--replace-edits", action="store_true", help="undo what others changed on its branch")
    add_settings(parser)
    add_measuring(parser)


def run(arguments: argparse.Namespace) -> int:
    config = load_config()
    settings = chosen_settings(config, arguments.distiller)
    try:
        with ExitStack() as stack:
            result = _propose(arguments, config, settings, stack)
    except Held as held:
        result = Proposed(action="held", held=held.kind, reason=str(held))
    if arguments.json:
        show_json(result)
    elif arguments.dry_run and result.dossier:
        show(result.dossier)
        note(f"No pull request: {result.reason}")
    else:
        if result.report:
            show_summary(summarise(result.report, in_brief=True))
        show(f"{result.action.title()} {result.pull_url}" if result.pull_url else f"No pull request: {result.reason}")
    return 0 if result.held is None else 3 if result.held == "partial" else 1


def _propose(arguments: argparse.Namespace, config: Config, settings: DistillConfig, stack: ExitStack) -> Proposed:
    """All that can refuse the candidate for free comes before the suite, and is asked again after it."""
    candidate = read_candidate(arguments.skill)
    _lint(candidate.subject)
    vetting.check_secrets(config, candidate)
    vetting.check_scope(candidate, settings)
    proposal = _reach(arguments, config, settings, candidate, stack)
    forge_state = proposal.forge_state() if proposal else None
    if forge_state and forge_state.merged == candidate.files:
        return _UNCHANGED
    if proposal and forge_state and not arguments.dry_run:
        proposal.check_push(forge_state)
    checked = check_cases(config, [candidate.subject.candidate(alone=True)], no_sandbox=arguments.no_sandbox)
    if problems := [f"{case.case}: {problem}" for case in checked for problem in case.problems]:
        raise Held("case", "; ".join(problems))

    chosen = chosen_options(arguments, [candidate.subject.folder])
    chosen = msgspec.structs.replace(chosen, targets=(*settings.eval_targets, *chosen.targets))
    report = measure(locations.state_dir(), config, chosen)
    measured = {result.skill_version for result in report.results if result.skill == candidate.slug}
    if measured != {candidate.version} or read_candidate(arguments.skill).files != candidate.files:
        raise HarnessError(f"{arguments.skill} changed while it was measured, so nothing is proposed; run this again")
    passed = EXIT_CODES[report.verdict] == 0
    if proposal and passed:
        forge_state = proposal.forge_state()
        if forge_state.merged == candidate.files:
            return _UNCHANGED
    body = dossier(candidate, report, forge_state, config.skills.summary_max_chars)
    outcome = partial(Proposed, dossier=body, report=report)
    if not passed:
        reasons = [f"{r.verdict} on {r.target}: {r.reason}" for r in report.results if r.verdict != "pass"]
        return outcome(action="held", held=report.verdict, reason="; ".join(reasons) or report.reason)
    if arguments.dry_run or not proposal or not forge_state:
        return outcome(action="dry_run", reason="it passes, and this is a dry run")
    pull = proposal.publish(forge_state, body)
    return outcome(action="updated" if forge_state.pull else "opened", reason=report.reason, pull_url=pull.html_url)


def _lint(subject: SkillFolder) -> None:
    problems = lint_skill(subject)
    for problem in problems:
        note(str(problem))
    if errors := [problem for problem in problems if problem.level == "error"]:
        raise Held("lint", f"lint found {plural(len(errors), 'error')}, the first at {errors[0]}")
    if not subject.cases:
        raise InputError(no_cases_for(subject.candidate(alone=True)))
    if not any(case.is_scored for case in subject.cases):
        raise InputError(f"{subject.folder}: its cases only test when it is loaded; add one that checks the work")


def _reach(
    arguments: argparse.Namespace, config: Config, settings: DistillConfig, candidate: Candidate, stack: ExitStack
) -> Proposal | None:
    """None for a dry run that has no repo or no token."""
    # The configured token stays with the configured server: --to gets a table of its own.
    named = DistillConfig(to=arguments.to) if arguments.to else settings
    try:
        to = find_destination(config, named.to, candidate.subject.folder)
        server = require_server(to.remote, servers := known_servers(config, arguments.forge, named, settings))
        if not server.token:
            raise InputError(f"there is no token for {server.url}; set {token_variable(server)}, or `forge_token`")
    except InputError as error:
        if not arguments.dry_run:
            raise
        note(f"warning: the skill repo and the evidence are not checked: {error}")
        return None
    return Proposal(
        candidate=candidate,
        to=to,
        repository=stack.enter_context(Repository(server, to.remote.name)),
        servers=servers,
        settings=settings,
        scratch=Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="harness-proposal-"))),
        public_evidence=arguments.public_evidence,
        replace_edits=arguments.replace_edits,
    )

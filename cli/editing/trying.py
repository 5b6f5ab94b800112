"""A try: some trials of one version of a skill, with no control and no verdict."""

import dataclasses
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from cli.formats.case import Case
from cli.measuring.session import Session
from cli.planning.experiment import Experiment
from cli.planning.places import Places
from cli.planning.planner import Planner
from cli.planning.preflight import Preflight
from cli.planning.resume import claim
from cli.planning.skill_eval import plan_skill_eval
from cli.subjects.candidate import Candidate
from cli.subjects.subject import Arm
from cli.verdicts.plan import WITHOUT, Options
from protocol.config import Config
from protocol.records import TRY, new_id
from protocol.reports.skills import Tried


class Trier:
    """Tries versions of the preflight's first subject on its first agent. The sandbox is prepared once for them all."""

    def __init__(self, session: Session, config: Config, options: Options, found: Preflight) -> None:
        self._session, self._config, self._options, self._found = session, config, options, found
        self.places = Places(Planner(session.client, config, found.judge, options.no_sandbox))
        self._said: set[str] = set()

    async def run(
        self, candidate: Candidate, trials: Mapping[str, int], *, note: str = "", has_it: bool = True
    ) -> Tried:
        suite_run_id = await claim(self._session.client, new_id())
        tried = await self._session.run(await self.plan(suite_run_id, candidate, trials, note, has_it=has_it))
        assert isinstance(tried, Tried)
        return tried

    async def plan(
        self,
        suite_run_id: str,
        candidate: Candidate,
        trials: Mapping[str, int],
        note: str,
        cases: Sequence[Case] = (),
        *,
        has_it: bool = True,
    ) -> Experiment:
        """`trials` says how many of each case, by its name among `cases`, which are by default the subject's."""
        client, whole = self._session.client, self._found.subjects[0]
        arms, cases = [Arm(TRY if has_it else WITHOUT, candidate, has_it=has_it)], cases or whole.cases
        subject = dataclasses.replace(whole, head=candidate, arms=arms, tested=TRY, cases=cases)
        found = dataclasses.replace(self._found, subjects=[subject], agents=self._found.agents[:1])
        planned = await plan_skill_eval(client, self._config, self._options, found, suite_run_id, self.places)
        (comparison,) = planned.comparisons
        # A verdict finds stored trials by their conditions. These have none, since they were chosen by their results.
        tasks = {
            key: dataclasses.replace(task, template=replace(task.template, conditions=""))
            for key, task in comparison.tasks.items()
        }
        numbers = range(1, max(trials.values()) + 1)
        slots = [(case, arms[0].name, number) for number in numbers for case in trials if number <= trials[case]]
        notes = [text for text in planned.notes if text not in self._said]
        self._said.update(notes)
        return dataclasses.replace(
            planned,
            suite_run=replace(planned.suite_run, kind=TRY, note=note),
            comparisons=[dataclasses.replace(comparison, tasks=tasks, plan=None, slots=slots)],
            reuses=False,
            notes=notes,
        )

"""One comparison as it runs: which pair of trials it wants next, and what has come of the others."""

from collections import deque
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import cache
from itertools import groupby

import trio
from msgspec.structs import replace

from cli.budget import Account
from cli.engine import spending
from cli.engine.events import Note, Scored
from cli.engine.reuse import TrialCache, cache_for
from cli.engine.runner import TrialRunner
from cli.engine.vetting import SolutionCheck
from cli.planning.experiment import Comparison, Experiment
from cli.text import money, one_line, plural
from cli.verdicts.collision import with_taken_cases
from cli.verdicts.plain.rerun_tally import RerunTally
from cli.verdicts.plan import ComparisonPlan, Slot
from cli.verdicts.rule import LEAST_SAMPLE
from cli.verdicts.several_arms import ContestTally, tally_for
from cli.verdicts.tally import FixedTally, GateTally
from protocol.errors import DaemonError, Missing, ModelApiError
from protocol.messages.history import ForgetReused, SaveTrials
from protocol.records import Trial

Pair = list[Slot]  # One trial of one case, in each arm that still lacks it.


class ComparisonRun:
    def __init__(
        self, comparison: Comparison, earlier: list[Trial], experiment: Experiment, runner: TrialRunner
    ) -> None:
        self.comparison = comparison
        self.plan = comparison.plan  # With what has been found out about its cases and its judge.
        self.target = " and ".join(dict.fromkeys(task.template.target for task in comparison.tasks.values()))
        self.trials = {trial.run_id: trial for trial in earlier}  # Every attempt.
        self.cut_short: str | None = None  # Why it has no verdict.
        self.lacks_money = False
        self.pairs_under_way = 0
        self._experiment = experiment
        self._runner = runner
        self._held: set[str] = set()  # The runs of pairs under way. The tally sees a pair only when it is whole.
        self._tally = self._recount()
        self._cache = TrialCache(comparison)
        self._solutions = SolutionCheck(runner.client, comparison.tasks)
        self._vetting = trio.Lock()
        self._needed: deque[Pair] = deque()
        self._started: set[Slot] = set()
        self._run_again: set[tuple[str, int]] = set()  # By case and number, the pairs that timed out under load.
        self._run_alone: set[tuple[str, int]] = set()  # Those that may have met another trial's server.
        self._slow_cases: set[str] = set()  # They time out on a quiet machine too.
        self._model_has_changed = False
        self._reached_the_cap = False  # Before its verdict. One that came sooner stands, whoever spends the rest.
        self._first_models = {(t.target, t.served_model) for t in earlier if t.score is not None and t.served_model}
        plan = comparison.plan if self.is_gated else None
        self._least_runs = (2 * LEAST_SAMPLE if plan.may_sample else plan.least_runs) if plan else 0
        self._most_runs = plan.runs_until(plan.round_range(comparison.cost_known)[1]) if plan else 0
        self._usual_runs = spending.usual_runs(plan, comparison.cost_known) if plan else 0

    @property
    def is_gated(self) -> bool:
        return self.comparison.slots is None

    @property
    def is_open(self) -> bool:
        return not (self._tally.is_finished or self.cut_short or self._runner.stopped)

    @property
    def is_active(self) -> bool:
        """A trial that outlasts the verdict can show that the model has changed, which opens it again."""
        return self.is_open or self._model_has_changed or self.pairs_under_way > 0

    @property
    def is_decided(self) -> bool:
        return self._tally.is_finished

    @property
    def likely_runs_left(self) -> int:
        return spending.runs_left(len(self._tally.latest), self._usual_runs, self._most_runs)

    @property
    def least_runs_left(self) -> int:
        return self._least_runs - len(self._tally.latest)

    async def begin(self) -> None:
        """Counts the stored trials, which may decide it before anything is spent."""
        if self._experiment.reuses:
            self._cache = await cache_for(self._runner.client, self.comparison, self.trials.values())
        if not self.trials and (pooled := self._cache.take_pooled()):
            await self._reuse(pooled)
            self._tally = self._recount()
        await self.needed_pair()
        await self._vet()

    def end(self) -> None:
        runner = self._runner
        runner.expect(self.comparison.index, 0)
        runner.stop_if_out_of_money()
        if not self.cut_short and (not self.is_decided or self._reached_the_cap):
            self.cut_short, self.lacks_money = runner.stopped, runner.is_capped

    async def needed_pair(self) -> Pair | None:
        if self._model_has_changed or not self._needed:
            self._needed = await self._unstarted(1)
        return self._needed[0] if self._needed and self.is_open else None

    async def likely_pair(self, workers: int) -> Pair | None:
        """One that the verdict will very likely need, for a worker that would stand idle."""
        pairs = await self._unstarted(workers)
        return pairs[0] if pairs and self.is_open else None

    async def run_pair(self, pair: Pair, accounts: Sequence[Account], task_status: trio.TaskStatus[None]) -> None:
        """It has started once each of its trials has a place."""
        if self._needed and self._needed[0] is pair:
            self._needed.popleft()
        self._started.update(pair)
        self._runner.begin(self.comparison.index, len(pair))
        self.pairs_under_way += 1
        pace, attempts, (case, _, number) = self._runner.pace, list[Trial](), pair[0]
        specs = [spec for _, arm, _ in pair if (spec := self.comparison.tasks[case, arm].workspace)]
        is_spoiled, began = False, trio.current_time()
        with pace.quietly() if (case, number) in self._run_again else nullcontext():
            if shared := [spec for spec in specs if spec.shares_loopback]:
                # The ports of a container cannot be seen from here.
                alone = (case, number) in self._run_alone or any(spec.isolation.container for spec in shared)
                is_spoiled, began = await self._fill_in_turn(pair, accounts, attempts, task_status, alone=alone)
            else:
                async with trio.open_nursery() as nursery:
                    for slot, account in zip(pair, accounts, strict=True):
                        await pace.take_place()
                        if slot == pair[0]:
                            began = trio.current_time()
                        nursery.start_soon(self._fill, slot, account, attempts, self._give_up)
                    task_status.started()
        last = list({trial.arm: trial for trial in attempts}.values())
        if is_set_aside := is_spoiled:
            await self._set_aside(last, "it shared the loopback while a trial listened on a fixed port")
            self._run_alone.add((case, number))
        elif is_set_aside := self._timed_out_under_load(last, began):
            self._say(
                f"trial {number} of {case} ran out of time under load, so it runs again with fewer trials at once"
            )
            await self._set_aside(last, f"{'its pair' if self.comparison.plan else 'it'} ran out of time under load")
            self._run_again.add((case, number))
        rounds = self._tally.rounds
        self._count(pair, attempts, is_over=not is_set_aside)
        if self._tally.rounds > rounds or self.is_decided:
            await self._vet()
        self.pairs_under_way -= 1

    async def _unstarted(self, workers: int) -> deque[Pair]:
        while True:
            if self._model_has_changed:
                await self._forget_reused()
            slots = [slot for slot in self._tally.next_slots(workers) if slot not in self._started]
            stored = [trial for slot in slots if slot not in self._tally.latest and (trial := self._cache.take(*slot))]
            if not stored:
                if workers == 1:
                    self._runner.expect(self.comparison.index, len(slots))
                return deque(list(pair) for _, pair in groupby(slots, lambda slot: (slot[0], slot[2])))
            await self._reuse(stored)
            if self.is_decided:
                await self._vet()

    async def _vet(self) -> None:
        """The trials are counted again if a case turns out to be broken, or the judge to be poor."""
        async with self._vetting:
            try:
                while self.plan and (plan := await self._vetted(self.plan)) != self.plan:
                    self.plan = plan
                    self._tally = self._recount()
                    self._needed.clear()
            except (DaemonError, Missing, ModelApiError) as error:
                self.cut_short = f"its cases or its judge could not be checked: {self._runner.redacted(str(error))}"

    async def _vetted(self, plan: ComparisonPlan) -> ComparisonPlan:
        trials = [trial for trial in self.trials.values() if trial.run_id not in self._held]
        if self.is_decided and (widened := with_taken_cases(plan, trials)) != plan:
            return widened
        if (checked := await self._solutions.with_broken_cases(plan, trials, is_over=self.is_decided)) != plan:
            return checked
        if not (self.is_decided and self._runner.judge_vetting.is_due(plan, trials)):
            return plan
        if "neither" not in tally_for(plan, trials).effects:
            return plan
        if self._runner.stopped:
            raise Missing(self._runner.stopped)
        account = Account(self._runner.budget, "")
        try:
            return replace(plan, judge_misses=await self._runner.judge_vetting.misses(account))
        finally:
            if account.charges:  # Costs are kept with trials, so the last one bears it.
                self.trials[trials[-1].run_id] = last = trials[-1].with_judge_charges(account.charges)
                with trio.CancelScope(shield=True):
                    await self._runner.client.ask(SaveTrials((last,)))

    async def _fill_in_turn(
        self,
        pair: Pair,
        accounts: Sequence[Account],
        attempts: list[Trial],
        task_status: trio.TaskStatus[None],
        *,
        alone: bool,
    ) -> tuple[bool, float]:
        """One arm after the other. Gives whether they may have met another trial's server, and when they began."""
        pace, started = self._runner.pace, cache(task_status.started)
        template = self.comparison.tasks[pair[0][:2]].template
        case, failures = (template.repo, template.skill, pair[0][0]), list[str]()
        async with pace.loopback.turn(case, alone=alone, on_wait=started) as turn:
            began = trio.current_time()
            for slot, account in zip(pair, accounts, strict=True):
                await pace.take_place()
                started()
                await self._fill(slot, account, attempts, failures.append)
            ports = sorted({port for trial in attempts for port in trial.fixed_ports})
            turn.has_served = bool(ports)
            if ports and case not in pace.loopback.serving:
                self._say(
                    f"{pair[0][0]} listens on port {ports[0]}, so it runs alone, and what overlapped it runs again"
                )
        is_spoiled = await turn.may_be_spoiled()
        if failures and not is_spoiled:  # Else its port may only have been taken.
            self._give_up(failures[0])
        return is_spoiled, began

    def _give_up(self, cause: str) -> None:
        if self.is_open:
            self.cut_short = cause

    async def _fill(
        self, slot: Slot, account: Account, attempts: list[Trial], on_failure: Callable[[str], None]
    ) -> None:
        def record(trial: Trial) -> None:
            self._held.add(trial.run_id)
            attempts.append(self._record(trial))

        case, arm, number = slot
        task, earlier = self.comparison.tasks[case, arm], self._tally.latest.get(slot)
        trial = await self._runner.get_trial(task, number, earlier, account, record, lambda: self.is_open)
        if trial and self._other_model(trial):
            await self._runner.client.ask(SaveTrials((self.trials[trial.run_id],)))
        elif (trial is None or trial.score is None) and self.is_gated and self.is_open:
            cause = one_line(trial.reason or "", 500) if trial else "it could not be started"
            tries = f" in {plural(trial.attempt, 'attempt')}" if trial else ""
            on_failure(f"trial {number} of {case} ({arm}) got no score{tries}: {cause}")

    def _timed_out_under_load(self, trials: Sequence[Trial], began: float) -> bool:
        """Other trials must also have strained the machine, or a skill that hangs the agent would get a second try."""
        late = next((trial for trial in trials if trial.outcome == "timeout"), None)
        if late is None or not late.adapter or self.is_decided or late.case in self._slow_cases:
            return False
        if (late.case, late.trial) in self._run_again:
            self._slow_cases.add(late.case)
            return False
        all_slow = len(trials) > 1 and all((t.wall_seconds or 0) > (late.wall_seconds or 0) / 2 for t in trials)
        return self._runner.pace.was_crowded(began) and (all_slow or self._runner.pace.was_strained(began))

    async def _set_aside(self, trials: Sequence[Trial], why: str) -> None:
        """Takes away a pair's scores. Both arms run again, so that neither alone gets a quieter machine."""
        aside = [trial.set_aside(f"{why}, and is run again") for trial in trials]
        self.trials |= {trial.run_id: trial for trial in aside}
        await self._runner.client.ask(SaveTrials(tuple(aside)))
        self._needed.clear()  # So that it goes next.

    def _count(self, pair: Pair, attempts: Sequence[Trial], *, is_over: bool) -> None:
        rounds = self._tally.rounds
        self._reached_the_cap |= self.is_gated and not self.is_decided and self._runner.budget.exhausted
        for run_id in dict.fromkeys(trial.run_id for trial in attempts):
            self._held.discard(run_id)
            if run_id in self.trials:
                self._tally.add(self.trials[run_id])
        for slot in pair if not self._runner.stopped else ():
            if is_over and isinstance(self._tally, FixedTally):
                self._tally.close(slot)
            if slot not in self._tally.latest or self._tally.latest[slot].score is None:
                self._started.discard(slot)  # If the gate still wants it, it starts again.
        if self._tally.rounds and not rounds and self.is_open:
            self._project_cost()

    def _record(self, trial: Trial) -> Trial:
        if change := self._other_model(trial):  # It gets no score, or a later run would count it with the others.
            trial = trial.set_aside(change)
            self.cut_short = f"{change}. Run again without --resume"
        elif not trial.reused_from and self._cache.is_outdated_by(trial):
            self._model_has_changed = True
        self.trials[trial.run_id] = trial
        return trial

    def _other_model(self, trial: Trial) -> str | None:
        """Why a resumed run cannot count this trial. Only an answer shows that the model behind a name has changed."""
        first = {model for target, model in self._first_models if target == trial.target}
        if len(first) != 1 or trial.served_model in (None, *first) or trial.reused_from:
            return None
        return f"the served model has changed from {min(first)} to {trial.served_model}"

    async def _reuse(self, trials: list[Trial]) -> None:
        await self._runner.client.ask(SaveTrials(tuple(trials)))
        for trial in trials:
            self._tally.add(self._record(trial))
            if trial.score is not None:
                self._runner.on_event(Scored(trial))

    async def _forget_reused(self) -> None:
        self._say("the served model has changed, so no stored trial is reused")
        self._cache, self._model_has_changed = TrialCache(self.comparison), False
        for trial in [trial for trial in self.trials.values() if trial.reused_from]:
            del self.trials[trial.run_id]
            self._started.discard(trial.slot)
        self._tally = self._recount()
        self._needed.clear()
        suite_run_id = self._experiment.suite_run.suite_run_id
        await self._runner.client.ask(ForgetReused(suite_run_id, self.comparison.index))

    def _recount(self) -> FixedTally | GateTally | ContestTally:
        plan, slots, outline = self.plan, self.comparison.slots, self._experiment.outline
        trials = [trial for trial in self.trials.values() if trial.run_id not in self._held]
        if outline and outline.baseline and not outline.regraded_from:
            return RerunTally(outline, slots or (), trials, self._runner.pace.limit)
        return tally_for(plan, trials) if plan and slots is None else FixedTally(slots or (), trials)

    def _project_cost(self) -> None:
        if isinstance(self._tally, GateTally) and self._tally.unpriced:
            trials = plural(self._tally.rule.max_trials, "trial")
            self._say(f"the cost is unknown, so this stops at {trials}; set [budget.prices] or pass --max-trials")
        elif isinstance(self._tally, GateTally) and (costs := self._tally.projected_cost()):
            self._say(f"projected cost {' to '.join(dict.fromkeys(map(money, costs)))}")

    def _say(self, text: str) -> None:
        plan = self.comparison.plan
        self._runner.on_event(Note(f"{plan.title if plan else self._experiment.suite_run.title}: {text}"))

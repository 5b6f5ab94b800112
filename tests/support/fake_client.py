"""The daemon's client, in memory. Its agent is a function, and its store a dict."""

import time

import trio
from msgspec.structs import replace

from cli.engine.evaluate import evaluate
from protocol.messages import history, reports, runs, skills
from protocol.records import Detail, Run, with_run


class FakeClient:
    def __init__(self, agent):
        """`agent` is given a RunTrial. It gives the final message, or the fields of a Run that did not succeed."""
        self.agent = agent
        self.cost_usd = 0.01
        self.seconds = 60
        self.served_model = "model-1"
        self.agent_version = "1"
        self.started = []
        self.most_at_once = 0
        self.trials = {}  # By suite run and run.
        self.suite_runs = {}
        self._runs = {}
        self._judge_checks = {}
        self._under_way = set()

    def offer(self, upload):
        return upload.key

    async def claim(self, name):
        return True

    def withdraw_runs(self):
        for scope in self._under_way:
            scope.cancel()

    async def ask(self, request, on_progress=None):
        await trio.lowlevel.checkpoint()
        match request:
            case runs.Prepare():
                return runs.Readiness(sandbox="bubblewrap", agent_version=self.agent_version, cost_known=True)
            case runs.RunTrial():
                return await self._run(request, on_progress)
            case history.SaveTrials():
                self.trials |= {(trial.suite_run_id, trial.run_id): trial for trial in request.trials}
            case history.SaveSuiteRun():
                self.suite_runs[request.suite_run.suite_run_id] = request
            case history.GetSuiteRun():
                saved = self.suite_runs[request.suite_run_id]
                trials = [trial for trial in self.trials.values() if trial.suite_run_id == request.suite_run_id]
                return history.StoredSuiteRun(suite_run=saved.suite_run, plan=saved.plan, trials=trials)
            case history.GetRun():
                return self._runs[request.run_id]
            case history.FindTrials():
                usable = (trial for trial in self.trials.values() if trial.score is not None or trial.ungraded)
                found = (t for t in usable if t.conditions in request.conditions and t.started_at > request.since)
                return sorted(found, key=lambda trial: (list(self.suite_runs).index(trial.suite_run_id), trial.trial))
            case history.GetSkillRuns():
                return [run for saved in self.suite_runs.values() if (run := self._skill_run(saved, request)).trials]
            case history.ForgetReused():
                for key, trial in list(self.trials.items()):
                    if (key[0], trial.measurement) == (request.suite_run_id, request.measurement) and trial.reused_from:
                        del self.trials[key]
            case history.GetJudgeCheck():
                return self._judge_checks.get(request.judge)
            case history.SaveJudgeCheck():
                self._judge_checks[request.judge] = request.check
            case history.CountOpenRuns():
                return 0
            case reports.GetPastResults():
                return []
            case history.TypicalCost() | skills.PrepareCatalog():
                pass
            case _:
                raise NotImplementedError(type(request).__name__)
        return None

    def _skill_run(self, saved, request):
        def own(records):
            return [each for each in records if (each.repo, each.skill) == (request.repo, request.skill)]

        verdicts = [
            history.PastVerdict(
                skill_version=result.skill_version,
                target=result.target,
                verdict=(result.compared or result).verdict,
                cases_left_out=result.cases_left_out,
            )
            for result in own(saved.skill_report.results if saved.skill_report else ())
        ]
        trials = [trial for trial in own(self.trials.values()) if trial.suite_run_id == saved.suite_run.suite_run_id]
        return history.SkillRun(suite_run=saved.suite_run, trials=trials, verdicts=verdicts)

    async def _run(self, request, on_progress):
        self.started.append(request.trial)
        run = Run(run_id=request.trial.run_id, name=request.name, started_at=time.time(), outcome="cancelled")
        answer = ""
        with trio.CancelScope() as scope:
            self._under_way.add(scope)
            self.most_at_once = max(self.most_at_once, len(self._under_way))
            await trio.sleep(self.seconds / 2)
            run = replace(run, cost_usd=self.cost_usd, served_model=self.served_model, turns=1)
            on_progress(run)
            await trio.sleep(self.seconds / 2)
            answer = self.agent(request)
            run = replace(run, outcome="success") if isinstance(answer, str) else replace(run, **answer)
        self._under_way.remove(scope)
        trial, detail = with_run(request.trial, run), Detail(final=answer if isinstance(answer, str) else "")
        self.trials[trial.suite_run_id, run.run_id] = trial
        self._runs[run.run_id] = history.StoredRun(run=run, detail=detail)
        return runs.TrialResult(run=run, trial=trial, detail=detail, findings=runs.Findings())


async def evaluated(planning, client, on_event=lambda event: None, interrupt=None):
    experiment = await planning(client)
    return await evaluate(experiment, client, experiment.own_budget(), on_event, interrupt)

from actors.runs.supervised_run import secrets_of
from protocol.config.targets import Target
from protocol.messages.everyday import DailyLimits, StartRun
from protocol.messages.runs import Agent, Caps
from protocol.records import Run
from protocol.secrets.redaction import Redactor


def test_a_token_in_the_base_url_is_masked_as_in_a_trial():
    url = "https://gateway.example/v1/Xk29aaPq77Lm04zzRt/openai"
    request = StartRun(
        run=Run(run_id="r", name="n", started_at=0),
        agent=Agent(target=Target(adapter="pi", model="m", base_url=url)),
        prompt="Go.",
        caps=Caps(seconds=1),
        limits=DailyLimits(),
        workdir="/",
        auto_accept=True,
        isolation=None,
    )

    reason = Redactor(secrets_of(request)).text(f"{url} answered 401")

    assert reason == "https://gateway.example/v1/[REDACTED]/openai answered 401"

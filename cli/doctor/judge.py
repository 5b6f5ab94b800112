"""Asks the judge one short question."""

import math

from cli.budget import Account, Budget
from cli.client import Client
from cli.doctor import Diagnosis
from cli.planning.judges import find_judge
from protocol.config import Config
from protocol.errors import ModelApiError
from protocol.models.questions import Question

_FIXES = {"auth": "Check the key in its env_file", "setup": "Check the model's name, and that base_url ends in /v1"}


async def check(client: Client, config: Config) -> list[Diagnosis]:
    if not (config.eval.judge_model or (config.model_api and config.model_api.chat_model)):
        detail = "none is configured; judge graders need --judge MODEL or [model_api] chat_model"
        return [Diagnosis("judge", "ok", detail)]
    account = Account(Budget(math.inf), "")
    try:
        judge = find_judge(config, None)
        judge.retries, judge.timeout = 0, 30
        await judge.connect(client)
        await judge.ask(Question("You are being tested.", "Reply with the one word: ready"), None, account)
    except ModelApiError as error:
        fix = _FIXES.get(error.error_class, "Check [model_api] base_url, and that the server is up")
        return [Diagnosis("judge", "fail", f"{error}. {fix}")]
    detail = f"{judge.model} answered at {judge.place}"
    if None in account.charges:
        return [Diagnosis("judge", "warn", f'{detail}, but its cost is unknown; add [budget.prices."{judge.model}"]')]
    return [Diagnosis("judge", "ok", detail)]

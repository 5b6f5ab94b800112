"""Has the daemon try its two models for real, and tells what its own calls have met."""

from cli.client import Client
from cli.doctor import Diagnosis
from cli.text import money
from protocol.config import Config
from protocol.errors import HarnessError
from protocol.messages.operations import GetUtilityStatus, TryEmbeddings, TryUtilityModel


async def check(client: Client, config: Config) -> list[Diagnosis]:
    api = config.model_api
    if not api or not (api.embedding_model or api.utility_model):
        detail = "none is configured: runs keep their own names, and search is by text"
        return [Diagnosis("utility model", "ok", detail)]
    findings = []
    for name, model, request, fallback in (
        ("embedding model", api.embedding_model, TryEmbeddings(), "search is by text alone"),
        ("utility model", api.utility_model, TryUtilityModel(), "runs get no title, tags or summary"),
    ):
        if model:
            try:
                findings.append(Diagnosis(name, "ok", f"{model} answered: {await client.ask(request)}"))
            except HarnessError as error:
                advice = "Check its name, [model_api] base_url and the key"
                findings.append(Diagnosis(name, "fail", f"{model}: {error}. {advice}; until then {fallback}"))
    status, limits = await client.ask(GetUtilityStatus()), config.utility
    if all(finding.status == "ok" for finding in findings):
        findings += [
            Diagnosis(f"utility use {use}", "warn", f"its last call fell back: {why}")
            for use, why in status.failures.items()
        ]
    tokens = f"{status.tokens_today:,} of {limits.daily_tokens:,} tokens"
    if status.held_back:
        findings.append(Diagnosis("utility spend", "warn", status.held_back))
    elif status.unpriced:
        model = status.unpriced[0]
        detail = (
            f'{tokens} today. The cost of {model} is unknown, so only that bounds it; add [budget.prices."{model}"]'
        )
        findings.append(Diagnosis("utility spend", "warn", detail))
    else:
        spent = f"{money(status.usd_today)} of {money(limits.daily_cost_usd)}"
        findings.append(Diagnosis("utility spend", "ok", f"{spent} and {tokens} today"))
    return findings

"""What the agents that work with many providers share."""

from functools import partial

from protocol.adapters.base import Adapter, LaunchContext
from protocol.errors import InputError
from protocol.models.providers import ANY_KEY

ENDPOINT = "endpoint"  # The provider that a target's `base_url` is configured as.


def require_auto_accept(context: LaunchContext) -> None:
    if not context.auto_accept:
        raise InputError(
            f"{context.target.adapter} has no permission prompts when it runs unattended, so it would run any command. "
            "To allow that, pass --auto-accept or set `auto_accept = true`"
        )


adapter = partial(
    Adapter,
    credentials=ANY_KEY,
    login_hint="Set the key of the model's provider, such as ANTHROPIC_API_KEY for anthropic/MODEL,",
    base_url_variable="OPENAI_BASE_URL",
    needs_model=True,
    many_providers=True,
    api="chat",
    lists_tools=True,
    reports_cost=True,
    reports_served_model=False,  # At best on some APIs, and only where it differs from the one asked for.
)

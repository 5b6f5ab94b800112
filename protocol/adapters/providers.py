"""What the agents that work with many providers share."""

from protocol.adapters.base import LaunchContext
from protocol.errors import InputError

ENDPOINT = "endpoint"  # The provider that a target's `base_url` is configured as.


LOGIN_HINT = "Set the key of the model's provider, such as ANTHROPIC_API_KEY for anthropic/MODEL,"


def key_name(context: LaunchContext) -> str | None:
    return next(iter(context.secret_names), None)


def require_auto_accept(context: LaunchContext) -> None:
    if not context.auto_accept:
        raise InputError(
            f"{context.target.adapter} has no permission prompts when it runs unattended, so it would run any command. "
            "To allow that, pass --auto-accept or set `auto_accept = true`"
        )

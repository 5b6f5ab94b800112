"""What an agent may inherit of the caller's environment."""

import os

from protocol.secrets import is_secret_name, secrets_among
from protocol.secrets.redaction import MASK, Redactor


def inheritable() -> dict[bytes, bytes]:
    """So that the agent's commands work as the caller's do. Its secrets are given by name."""
    redactor = Redactor(secrets_among(os.environ))
    return {
        os.fsencode(name): os.fsencode(value)
        for name, value in os.environ.items()
        if name.upper().endswith("_PROXY") or not _is_withheld(name, value, redactor)
    }


def _is_withheld(name: str, value: str, redactor: Redactor) -> bool:
    # A short password can be a part of PATH or HOME by chance, as `postgres` is.
    copies_a_secret = redactor.text(value) == MASK
    return is_secret_name(name) or copies_a_secret or Redactor().data(os.fsencode(value)) != os.fsencode(value)

"""The caller's environment: what an agent may inherit of it, and what no record may quote."""

import os
import re
from urllib.parse import unquote

from protocol.redaction import Redactor
from protocol.secrets import is_credential_name

LEAST_MASKED = 8  # A shorter value, as in SORT_KEY=name, would be masked inside ordinary words.

_URL_PASSWORD = re.compile(r"://[^\s/@:]*:([^\s/]+)@")


def inheritable() -> dict[bytes, bytes]:
    """So that the agent's commands work as the caller's do. Its secrets are given by name."""
    redactor = Redactor()
    return {
        os.fsencode(name): os.fsencode(value)
        for name, value in os.environ.items()
        if name.upper().endswith("_PROXY")
        or not (is_credential_name(name) or redactor.data(os.fsencode(value)) != os.fsencode(value))
    }


def credentials() -> dict[str, str]:
    """By variable. Of a URL, its password.

    They are to stay out of the daemon, so it is told only of those that it is about to see anyway.
    """
    found = {}
    for name, value in os.environb.items():
        variable, text = name.decode(errors="replace"), value.decode(errors="replace").strip()
        if password := _URL_PASSWORD.search(text):
            found[variable] = unquote(password[1])
        elif is_credential_name(variable):
            found[variable] = text
    return {variable: secret for variable, secret in found.items() if len(secret) >= LEAST_MASKED}

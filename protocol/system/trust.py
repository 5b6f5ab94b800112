"""The certificates that a call to a model trusts. They are the same for the relay as for a judge or a plain suite."""

import ssl
from collections.abc import Mapping
from functools import cache

import httpx

from protocol.system.process import LaunchError

_NAMES = ("SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS", "CODEX_CA_CERTIFICATE")  # Those that the agents read.
NO_TRUST = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # Loading the certificates takes 40 ms, which plain HTTP can skip.


def trust_for(env: Mapping[str, str]) -> ssl.SSLContext:
    return _trusting(tuple(filter(None, map(env.get, _NAMES))))


@cache
def _trusting(files: tuple[str, ...]) -> ssl.SSLContext:
    context = httpx.create_ssl_context(trust_env=False)
    context.load_default_certs()
    # From 3.13 on, Python refuses a company's authority for flaws of form that the agents overlook.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    for path in files:
        try:
            context.load_verify_locations(path)
        except OSError as error:
            raise LaunchError(f"the file of certificates, {path}, cannot be read: {error}") from None
    return context

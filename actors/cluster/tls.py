"""Mutual TLS, for every role."""

import ssl
from typing import Any

import distributed
from distributed.comm import CommClosedError

from protocol.agents.cluster import check_tls_files
from protocol.config.cluster import ClusterConfig


def security(cluster: ClusterConfig, role: str) -> Any:
    """With it, Dask asks every peer for a certificate from the cluster's authority, and refuses plain TCP."""
    check_tls_files(cluster)
    own = {f"tls_{role}_cert": cluster.cert_file, f"tls_{role}_key": cluster.key_file}
    return distributed.Security(require_encryption=True, tls_ca_file=cluster.ca_file, **own)


def why_not_connected(error: BaseException) -> str:
    while error.__cause__:
        error = error.__cause__
    if isinstance(error, ssl.SSLError | CommClosedError | ConnectionResetError):
        cause = f" ({error.verify_message})" if isinstance(error, ssl.SSLCertVerificationError) else ""
        need = "Both ends need an unexpired certificate from the authority in `cluster.ca_file`"
        return f"the TLS handshake failed{cause}. {need}"
    return str(error) or "it did not answer"

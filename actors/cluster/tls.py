"""Mutual TLS, for every role."""

from typing import Any

import distributed

from protocol.cluster import check_tls_files
from protocol.config.cluster import ClusterConfig


def security(cluster: ClusterConfig, role: str) -> Any:
    """With it, Dask asks every peer for a certificate from the cluster's authority, and refuses plain TCP."""
    check_tls_files(cluster)
    own = {f"tls_{role}_cert": cluster.cert_file, f"tls_{role}_key": cluster.key_file}
    return distributed.Security(require_encryption=True, tls_ca_file=cluster.ca_file, **own)

"""What a machine needs to take part in a cluster: the optional packages, and its TLS files."""

import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import msgspec

from protocol.config import Config, anchored
from protocol.config.cluster import ClusterConfig
from protocol.errors import InputError
from protocol.system import locations

TLS_FILES = ("ca_file", "cert_file", "key_file")
MAX_KEY_BYTES = 64 * 1024


def cluster_of(config: Config) -> ClusterConfig | None:
    """The [cluster] table, with absolute paths."""
    if config.cluster is None:
        return None
    folder = locations.config_file().parent
    paths = {key: anchored(getattr(config.cluster, key), folder) for key in TLS_FILES}
    return msgspec.structs.replace(config.cluster, **paths)


def require_packages() -> None:
    if sys.version_info >= (3, 14):
        raise InputError(
            "[cluster] needs Python 3.11 to 3.13, since trio-asyncio does not run on later ones. "
            "In a checkout, run `uv tool install --python 3.13 '.[cluster]'`"
        )
    for package in ("distributed", "trio_asyncio"):
        if find_spec(package) is None:
            raise InputError(
                f"[cluster] needs the `cluster` extra ({package} is missing). "
                "In a checkout, run `uv tool install '.[cluster]'`"
            )


def check_tls_files(cluster: ClusterConfig) -> None:
    """Says which file is at fault, which Dask does not."""
    import ssl

    def refuse_password() -> str:
        raise InputError(f"`cluster.key_file`: {cluster.key_file} has a passphrase, which nobody is there to type")

    for key in TLS_FILES:
        path = getattr(cluster, key)
        if not os.path.isfile(path) or not os.access(path, os.R_OK):
            raise InputError(f"`cluster.{key}`: {path} is not a file that you can read")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        context.load_verify_locations(cluster.ca_file)
    except ssl.SSLError:
        raise InputError(f"`cluster.ca_file`: {cluster.ca_file} holds no certificate in PEM form") from None
    try:
        context.load_cert_chain(cluster.cert_file, cluster.key_file, refuse_password)
    except ssl.SSLError:
        raise InputError(
            f"`cluster.cert_file` and `cluster.key_file`: {cluster.cert_file} and {cluster.key_file} "
            "are not a certificate and its key, in PEM form"
        ) from None


def keys_beside(tls_files: Iterable[str]) -> set[str]:
    """Every private key in the folders of these files. The authority's key, or another node's, often lies there."""
    keys = set()
    for folder in {Path(place(path)).parent for path in tls_files for place in (os.path.abspath, os.path.realpath)}:
        for path in folder.glob("*"):
            with suppress(OSError):
                if path.is_file() and path.stat().st_size <= MAX_KEY_BYTES and b"PRIVATE KEY-----" in path.read_bytes():
                    keys.add(str(path))
    return keys

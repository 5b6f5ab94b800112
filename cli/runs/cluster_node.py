"""Starts a node of the cluster. That is the daemon's code, so this process turns into it."""

import argparse
import json
import os
import sys
from typing import NoReturn

from protocol.agents.cluster import check_tls_files, cluster_of, require_packages
from protocol.config import load_config
from protocol.config.cluster import host_and_port
from protocol.errors import InputError
from protocol.system import locations


def address(text: str) -> str:
    try:
        host_and_port(text)
    except ValueError:
        raise argparse.ArgumentTypeError("must be HOST or HOST:PORT") from None
    return text


def become(role: str, **options: object) -> NoReturn:
    cluster = cluster_of(load_config())
    if cluster is None:
        raise InputError(f"{locations.config_file()}: no [cluster] with scheduler, ca_file, cert_file and key_file")
    require_packages()
    check_tls_files(cluster)
    os.execv(sys.executable, [sys.executable, "-I", "-m", "actors.cluster.node", role, json.dumps(options)])

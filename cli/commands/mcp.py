import argparse
import os

from cli.skills.bridge import DaemonDoor, StdioBridge
from protocol.errors import InputError
from protocol.messages.skills import Bridge


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--harness", metavar="NAME", help='the name that `serve_to` is matched against (default: only repos for "*")'
    )
    parser.epilog = "An agent starts this as an MCP server; `harness connect` sets that up."


def run(arguments: argparse.Namespace) -> None:
    url, token = os.environ.get("HARNESS_MCP_URL"), os.environ.get("HARNESS_MCP_TOKEN")
    if url and token:
        # A run's token is never traded for another, which could reach a skill that the run must not.
        StdioBridge(lambda failed: Bridge(url=url, token=token)).serve()
    elif url or token or os.environ.get("HARNESS_RUN_ID"):
        raise InputError("in a supervised run, this needs that run's HARNESS_MCP_URL and HARNESS_MCP_TOKEN")
    else:
        StdioBridge(DaemonDoor(arguments.harness).open).serve()

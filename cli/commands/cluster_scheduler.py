import argparse
from importlib.util import find_spec

from cli.runs import cluster_node
from protocol.errors import InputError


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "It takes its address and certificate from [cluster] in the config, and runs until it is stopped."
    parser.add_argument(
        "--listen", type=cluster_node.address, metavar="HOST[:PORT]", help="where to listen (default: at `scheduler`)"
    )
    parser.add_argument(
        "--dashboard", type=cluster_node.address, metavar="HOST:PORT", help="serve Dask's dashboard, with no password"
    )


def run(arguments: argparse.Namespace) -> None:
    if arguments.dashboard and find_spec("bokeh") is None:
        raise InputError("the dashboard needs bokeh. In a checkout, run `uv tool install --with bokeh '.[cluster]'`")
    cluster_node.become("scheduler", listen=arguments.listen, dashboard=arguments.dashboard)

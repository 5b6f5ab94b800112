import argparse

from cli.arguments import options
from cli.runs import cluster_node


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Agents are found on this command's PATH. Their secrets come from `env_file` under [cluster]."
    options.add_count(parser, "--slots", "trials at once (default: 2)", 2)
    parser.add_argument("--name", help="what records call this worker (default: its address)")
    parser.add_argument(
        "--listen",
        type=cluster_node.address,
        metavar="HOST[:PORT]",
        help="where the scheduler and daemons reach it (default: a free port, on the way to the scheduler)",
    )


def run(arguments: argparse.Namespace) -> None:
    cluster_node.become("worker", listen=arguments.listen, slots=arguments.slots, name=arguments.name)

"""The end-of-run hook: `python -m cli.connect.hook ADAPTER`, with the agent's JSON on standard input.

The agent waits for it, so it imports nothing, and leaves the work to a process that has let go of the agent.
"""

import os
import sys


def main(adapter: str) -> None:
    event = sys.stdin.buffer.read()
    if "HARNESS_RUN_ID" in os.environ:  # The supervisor records this one.
        return
    gone, going = os.pipe()
    if os.fork():
        os.close(going)
        os.read(gone, 1)  # An agent may end the hook's process group as soon as this returns.
        os._exit(0)
    os.setsid()
    null = os.open(os.devnull, os.O_RDWR)
    for descriptor in range(3):
        os.dup2(null, descriptor)
    os.close(going)

    from cli.connect.session import record

    record(adapter, event)


if __name__ == "__main__":
    main(sys.argv[1])

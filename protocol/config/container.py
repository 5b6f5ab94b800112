"""[container]: the engine that runs the cases which name an image."""

from protocol.files.decoding import Argv, Table, Text
from protocol.system.confinement import check_hosts


class ContainerConfig(Table, frozen=True, kw_only=True):
    engine: Argv | None = None  # Left out, the first of docker and podman that answers.
    run_args: tuple[str, ...] = ()
    build_args: tuple[str, ...] = ()
    image: Text | None = None  # For the cases that name none, under `sandbox = "container"`.
    node_image: Text = "node:22-slim"  # In which npm installs an agent that cannot be copied from this machine.
    allow_hosts: tuple[str, ...] = ()  # For every container, such as a package mirror that a task's tests install from.

    def __post_init__(self) -> None:
        check_hosts(self.allow_hosts)

"""One allow-list policy, and the back ends that enforce it."""

import sys

from actors.sandbox.backend import Backend, Door, Plan, Sandbox
from protocol.registry import Registry

__all__ = ["AUTOMATIC", "BACKENDS", "Door", "Plan", "Sandbox"]

BACKENDS: Registry[Backend] = Registry(
    "sandbox",
    {
        "bubblewrap": "actors.sandbox.bubblewrap:Bubblewrap",
        "landlock": "actors.sandbox.landlock:Landlock",
        "container": "actors.sandbox.container.sandbox:open_container",
        "srt": "actors.sandbox.srt:Srt",
        "none": "actors.sandbox.unconfined:NoSandbox",
    },
)
AUTOMATIC = ("bubblewrap", "landlock", "srt") if sys.platform == "linux" else ("srt",)  # `auto` tries them in turn.

"""An adapter for an agent whose tools and skill folder have names of their own."""

from protocol.adapters.base import Adapter, Launch
from protocol.adapters.trace import Trace, subject_of


class MadeUpTrace(Trace):
    def read(self, event):
        self.call(len(self.events), event["do"], subject=subject_of(event["with"]), arguments=event["with"])


ADAPTER = Adapter(
    launch=lambda context: Launch([context.program]),
    trace=MadeUpTrace,
    tools={"bash": "spawn", "read": "peruse", "edit": "amend", "skill": "recall"},
    skills_dir=".madeup/know-how",
)

"""Makes either program quicker to start and to end."""

import atexit
import gc
import sys


def tune_interpreter() -> None:
    gc.set_threshold(50_000)  # At the default, collecting during imports takes a tenth of the start.
    atexit.register(gc.freeze)  # The last collection would only delay the exit.
    # httpx does without its own command line, which takes 60 ms to import.
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]

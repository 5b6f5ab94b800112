"""From trials to a report, as pure functions. `verdict.py` is where a verdict is decided."""

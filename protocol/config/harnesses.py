"""[harness.*]: named one-shot runs."""

import re

import msgspec

from protocol.config.distill import DistillConfig
from protocol.config.targets import Target
from protocol.files.decoding import Amount, Positive, Text

_SECONDS = {"h": 3600, "m": 60, "s": 1}
_PART = r"(\d{1,9}(?:\.\d+)?)\s*([hms])\s*"


def seconds_of(duration: str) -> float:
    """A duration such as `90s` or `1h30m`. A bare number is seconds."""
    spelled = duration.strip().lower()
    spelled += "s" * spelled.replace(".", "", 1).isdecimal()
    seconds = sum(float(amount) * _SECONDS[unit] for amount, unit in re.findall(_PART, spelled))
    if not re.fullmatch(f"(?:{_PART})+", spelled) or not seconds:
        raise ValueError(f'`timeout` must be a duration such as "90s", "20m" or "1h30m", not {duration!r}')
    return seconds


class Harness(Target, frozen=True, kw_only=True):
    """A target with a task. A table that only holds `distill` has no adapter, and cannot be run."""

    adapter: str = msgspec.field(default="", name="harness")
    prompt: Text | None = None
    prompt_file: Text | None = None
    workdir: Text | None = None
    auto_accept: bool = False
    sandbox: bool = False
    max_turns: Positive | None = None
    timeout: str | Amount = "1h"
    max_runs_per_day: Positive | None = None
    daily_cost_usd: Amount | None = None
    export_telemetry: bool | None = None
    distill: DistillConfig | None = None

    def __post_init__(self) -> None:
        if self.adapter:
            super().__post_init__()
        elif self.distill is None:
            raise ValueError('`harness` is missing: it names the adapter, such as "claude-code"')
        if self.prompt and self.prompt_file:
            raise ValueError("set `prompt` or `prompt_file`, not both")
        seconds_of(str(self.timeout))

    def target(self) -> Target:
        return Target(**{name: getattr(self, name) for name in Target.__struct_fields__})

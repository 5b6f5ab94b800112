"""[eval]."""

from protocol.config.models import KeyedTable
from protocol.files.decoding import Amount, Positive, Share, Text
from protocol.system.confinement import Limits, NetworkMode, check_hosts


class EvalConfig(KeyedTable, frozen=True, kw_only=True):
    trials: Positive | None = None  # A floor. With none, the evidence alone says when to stop.
    concurrency: Positive | None = None  # With none it adapts.
    min_delta: Share = 0.10
    max_regression: Share = 0.10
    min_recall: Share | None = None
    min_precision: Share | None = None
    max_cost_usd: Amount = 20.0
    allow_extra_usage: bool = False  # Past a subscription's limit, where answers are charged.
    max_turns: Positive = 40
    timeout_seconds: Amount = 900
    network: NetworkMode | None = None
    allow_hosts: tuple[str, ...] = ()
    deny_hosts: tuple[str, ...] = ()
    max_memory_mb: Positive = Limits().max_memory_mb
    max_processes: Positive = Limits().max_processes
    max_disk_mb: Positive = Limits().max_disk_mb
    judge_model: Text | None = None
    sandbox: Text = "auto"  # Or a back end. The daemon has their names.
    expose: list[str] = []
    export_telemetry: bool | None = None
    schedule: Text | None = None
    schedule_paths: tuple[Text, ...] = ()  # Left empty, the serving clone of each skill repo.
    schedule_targets: tuple[Text, ...] = ()
    schedule_timeout_seconds: Amount = 12 * 3600
    catch_up: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        check_hosts(self.allow_hosts, self.deny_hosts)
        if self.sandbox == "none":
            raise ValueError("`sandbox` cannot be none: only --no-sandbox turns it off, for one command")
        if self.schedule:
            from protocol.config.schedule import Schedule

            try:
                Schedule(self.schedule)
            except ValueError as error:
                raise ValueError(f"`schedule`: {error}") from None

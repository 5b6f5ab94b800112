"""[skill_repo.*], [skills] and [mcp]."""

from protocol.strict import Amount, Positive, Table, Text


class SkillRepo(Table, frozen=True, kw_only=True):
    remote: Text
    path: str | None = None
    serve_to: tuple[str, ...] = ("*",)
    public: bool = True


class SkillsConfig(Table, frozen=True, kw_only=True):
    summary_max_chars: Positive = 1000


class McpConfig(Table, frozen=True, kw_only=True):
    call_log_days: Amount = 30

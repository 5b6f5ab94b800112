"""The metrics actor: /metrics and span export."""

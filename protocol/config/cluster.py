"""[cluster]."""

from protocol.strict import Table, Text


class ClusterConfig(Table, frozen=True, kw_only=True):
    scheduler: Text
    ca_file: Text
    cert_file: Text
    key_file: Text

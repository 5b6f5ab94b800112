"""The checks of `harness doctor`. Each module here has `async def check(session, config) -> list[Finding]`."""

from typing import Literal

import msgspec


class Finding(msgspec.Struct, frozen=True):
    name: str
    status: Literal["ok", "warn", "fail"]
    detail: str  # What was found and, if that is not ok, how to fix it.

"""The checks of `harness doctor`. Each module here has `async def check(client, config) -> list[Diagnosis]`.

A `HarnessError` that it raises is reported as a failure under the module's name.
"""

from typing import Literal

import msgspec


class Diagnosis(msgspec.Struct, frozen=True):
    name: str
    status: Literal["ok", "warn", "fail"]
    detail: str  # What was found and, if that is not ok, how to fix it.

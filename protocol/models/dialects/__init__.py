"""The model APIs that the relay understands."""

from protocol.models.dialects.base import Dialect
from protocol.registry import Registry

DIALECTS: Registry[Dialect] = Registry(
    "model API",
    {
        "chat": "protocol.models.dialects.chat:DIALECT",
        "gemini": "protocol.models.dialects.gemini:DIALECT",
        "messages": "protocol.models.dialects.messages:DIALECT",
        "responses": "protocol.models.dialects.responses:DIALECT",
    },
)

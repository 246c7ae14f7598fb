"""What a model of the user's own is written with."""

from ..core.model import Model, Reply, Request, ToolCall
from ..core.usage import Price

__all__ = ["Model", "Price", "Reply", "Request", "ToolCall"]

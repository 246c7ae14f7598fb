from .anthropic import Anthropic as Anthropic
from .base import Price as Price
from .chat import OpenAIChat as OpenAIChat
from .resolve import resolve as resolve
from .responses import OpenAIResponses as OpenAIResponses

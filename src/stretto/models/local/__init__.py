"""`local:` models: llama.cpp on this machine, with nothing to set up."""

from .files import TOOL_TEMPLATE, model_file
from .model import LocalModel

__all__ = ["TOOL_TEMPLATE", "LocalModel", "model_file"]

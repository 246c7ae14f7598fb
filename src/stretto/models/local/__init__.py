"""`local:` models: llama.cpp on this machine, with nothing to set up."""

from .files import TOOL_TEMPLATE, model_file

__all__ = ["TOOL_TEMPLATE", "model_file"]

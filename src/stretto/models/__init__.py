"""Models behind an HTTP API. `__init__.pyi` lists the public names; each loads on first use."""

import lazy_loader

# Eager, or importing the module `resolve` would hide the function of the same name.
from .resolve import resolve as resolve

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

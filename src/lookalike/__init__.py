"""Compact image retrieval. The names in `__init__.pyi` and in `lookalike.losses` are the public Python interface."""

import lazy_loader

__version__ = "0.3.0"

# Each is imported on first use, as most bring torch with them.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

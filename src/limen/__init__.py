"""Exact mixed models for correlated yes/no outcomes, with population-averaged answers."""

import lazy_loader

# The names in __init__.pyi load on first use, so that `import limen` and `limen --help` are quick.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

"""Pose-grounded video models for transformers. Importing this package registers them with the Auto classes."""

import sys
from importlib import import_module

import lazy_loader

# __init__.pyi lists the public names. Each is imported when it is first used.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

if "cambrian_p_command" not in sys.modules:  # its docstring gives the reason
    import_module(".auto", __name__)

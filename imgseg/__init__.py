"""Segment and compress images by clustering their pixels.

`__init__.pyi` lists the public names. Each is loaded when it is first used.
"""

import lazy_loader

__version__ = "1.1.0"

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

"""Restores 3-D fluorescence images with the right physics.

These are the public names. Each is imported on first use, so that start-up costs only what a
command needs.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

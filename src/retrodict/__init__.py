"""Calibrate simulators: posteriors without a likelihood, in few simulations, with a verdict.

Names are imported when first used, so that a worker process loads little more than NumPy.
"""

import lazy_loader

from retrodict.version import __version__ as __version__

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

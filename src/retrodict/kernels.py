"""The kernels of `rd.SMC`, as `rd.kernels.Gaussian()` and so on."""

from retrodict.methods.smc.kernels import (
    Componentwise,
    Gaussian,
    LocalBandwidth,
    LocalCovariance,
    Mixture,
)

__all__ = ["Componentwise", "Gaussian", "LocalBandwidth", "LocalCovariance", "Mixture"]

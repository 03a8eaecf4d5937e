"""Triton kernels for the dense ops on a GPU: the spectral filter and the invariance loss."""

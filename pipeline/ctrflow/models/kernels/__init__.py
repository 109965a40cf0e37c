"""Numba kernels for training on a CPU. They take float32 arrays, and need no framework."""

"""Numba kernels for large blocks of text. Each has a plain counterpart, which it must equal."""

MEMORY_BYTES = 128 << 20  # that Numba takes
_LEAST_BYTES = 6 << 20


def are_worth_loading(block_bytes: int) -> bool:
    """Loading Numba takes a second, which a small file does not repay."""
    return block_bytes >= _LEAST_BYTES

"""Numba kernels for large blocks of text. Each has a plain counterpart, which it must equal."""

_LEAST_BYTES = 3 << 20


def are_worth_loading(block_bytes: int) -> bool:
    """Numba takes a second and 120 MB, which neither a small file nor a small limit repays."""
    return block_bytes >= _LEAST_BYTES

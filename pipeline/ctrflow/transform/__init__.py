"""The saved transform, and its use at request time.

Every export carries a copy of this package, which runs in Triton's Python backend. So it imports
only NumPy (1.x or 2.x) and the standard library, and its own modules by relative name.
"""

"""Delimited text: detecting its dialect, and parsing it a block at a time."""

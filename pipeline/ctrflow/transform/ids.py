"""The ids that every table reserves."""

PADDING_ID, MISSING_ID, UNKNOWN_ID = 0, 1, 2

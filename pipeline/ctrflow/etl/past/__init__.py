"""Counters and histories in bulk: each row's as of its own period, and the newest snapshot."""

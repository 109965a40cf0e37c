"""Metrics over every held-out row."""

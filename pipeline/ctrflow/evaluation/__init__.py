"""Metrics over every held-out row, the comparison of two models, and the gate."""

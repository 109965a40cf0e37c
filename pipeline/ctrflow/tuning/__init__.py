"""Searching for a model's settings."""

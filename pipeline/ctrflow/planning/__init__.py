"""Checking a config against its files and this machine, before any heavy work."""

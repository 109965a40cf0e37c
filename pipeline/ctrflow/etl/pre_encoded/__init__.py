"""Inputs that are encoded already, and are used where they lie."""

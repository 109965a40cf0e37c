"""Fitting target statistics, after the network that they are blended with."""

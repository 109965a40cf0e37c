"""Permutation importance: how much the validation loss rises when a column is shuffled."""

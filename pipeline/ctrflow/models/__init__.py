"""Architectures as plain torch modules, and the files that hold a trained model."""

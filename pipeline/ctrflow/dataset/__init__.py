"""Encoded rows on disk, the loader, and NVIDIA's formats."""

"""The manual's generated pages. `python -m scripts.reference` writes them."""

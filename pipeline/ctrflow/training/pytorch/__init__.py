"""Training and scoring in PyTorch."""

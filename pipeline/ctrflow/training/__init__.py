"""The training loop, which all backends share, and one subpackage for each backend."""

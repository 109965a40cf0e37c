"""Getting started: a config proposed from a file, and the public data sets."""

"""ctrflow beside its peers, on the same work in one run. See docs/reference/benchmarks.md."""

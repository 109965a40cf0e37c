"""The folder of a run: its plan, and the files that each step has committed."""

"""A planned run: its steps, what each depends on, and whether its files are current."""

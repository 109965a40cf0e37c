"""A run a day: which days it reads, warm starts, the data check and retention."""

"""Users' files and frames, read into Arrow."""

"""Files in and out: raw logs, encoded data and synthetic logs."""

"""`ctrflow measure`: any exported models, compared on any labelled rows."""

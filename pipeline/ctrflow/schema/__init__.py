"""What a model takes and predicts: named features, named tasks, and batches of their values."""

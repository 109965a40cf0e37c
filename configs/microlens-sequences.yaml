# MicroLens 1M with the videos that each user has watched: the default model, DIN and BST.
# Run: ctrflow fetch microlens, and follow what it says; then ctrflow run microlens-sequences
name: microlens-sequences
data:
  train: data/microlens/train.parquet
  valid: data/microlens/valid.parquet
  label: label
  categorical: [user_id, item_id, likes_level, views_level]
  sequences:
    item_seq: {of: item_id, length: 64}
models:
  default: {}
  din: {architecture: din}
  bst: {architecture: bst}

# MicroLens 1M, as in the MM-CTR challenge: the default model, with each video's content vector.
# Run: ctrflow fetch microlens, and follow what it says; then ctrflow run microlens
name: microlens
data:
  train: data/microlens/train.parquet
  valid: data/microlens/valid.parquet
  label: label
  categorical: [user_id, item_id, likes_level, views_level]
  multi_valued: {item_tags: "|"}
  vectors: [item_emb_d128]
  joins:
    - {path: data/microlens/item_info.parquet, key: item_id, take: [item_tags, item_emb_d128]}

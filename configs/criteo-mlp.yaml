# A Keras-style MLP on Criteo's categorical columns, written as a SavedModel too.
# The settings are the published ones, but for those marked "ours".
# Run: ctrflow run criteo-mlp --set "data.train=day_*.gz"
name: criteo-mlp
data:
  train: data/criteo-terabyte/day_*.gz
  columns: [label, I1, I2, I3, I4, I5, I6, I7, I8, I9, I10, I11, I12, I13,
            C1, C2, C3, C4, C5, C6, C7, C8, C9, C10, C11, C12, C13,
            C14, C15, C16, C17, C18, C19, C20, C21, C22, C23, C24, C25, C26]
  label: label
  categorical: [C1, C2, C3, C4, C5, C6, C7, C8, C9, C10, C11, C12, C13,
                C14, C15, C16, C17, C18, C19, C20, C21, C22, C23, C24, C25, C26]
etl:
  min_count: 15  # ours
models:
  main:
    backend: tensorflow
    embedding_dim: 16
    interaction: concat
    top_mlp: [128, 128, 128]
    optimizer: sgd  # at ctrflow's default rate and batch size, which are ours
    epochs: 1
    saved_model: true

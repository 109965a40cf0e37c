# MLPerf's DCNv2 on Criteo.
# The settings are the published ones, but for those marked "ours".
# Run: ctrflow run criteo-dcnv2 --set "data.train=day_*.gz"
name: criteo-dcnv2
data:
  train: data/criteo-terabyte/day_*.gz
  columns: [label, I1, I2, I3, I4, I5, I6, I7, I8, I9, I10, I11, I12, I13,
            C1, C2, C3, C4, C5, C6, C7, C8, C9, C10, C11, C12, C13,
            C14, C15, C16, C17, C18, C19, C20, C21, C22, C23, C24, C25, C26]
  label: label
  dense: [I1, I2, I3, I4, I5, I6, I7, I8, I9, I10, I11, I12, I13]
  categorical: [C1, C2, C3, C4, C5, C6, C7, C8, C9, C10, C11, C12, C13,
                C14, C15, C16, C17, C18, C19, C20, C21, C22, C23, C24, C25, C26]
etl:
  min_count: 15  # ours
  dense: {min: 0}  # ours
models:
  main:
    architecture: dcnv2
    embedding_dim: 128
    bottom_mlp: [512, 256, 128]
    cross_layers: 3
    cross_rank: 512
    top_mlp: [1024, 1024, 512, 256]
    optimizer: adagrad
    learning_rate: 0.005
    batch_size: 65536
    epochs: 1  # ours

# Alibaba XDL's model: one table for all columns, row-wise in torch or on parameter servers.
# The settings are the published ones, but for those marked "ours".
# It has a model for each backend. Remove one, or choose with `ctrflow train --model`.
# Run: ctrflow run criteo-shared-table --set "data.train=day_*.gz"
name: criteo-shared-table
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
  min_count: 1  # ours; the published table has 791,069,620 rows
  dense: {min: 0}  # ours
  shared:
    all: [C1, C2, C3, C4, C5, C6, C7, C8, C9, C10, C11, C12, C13,
          C14, C15, C16, C17, C18, C19, C20, C21, C22, C23, C24, C25, C26]
models:
  main:
    <<: &published
      embedding_dim: 128
      bottom_mlp: [512, 256, 128]
      interaction: sum
      top_mlp: [1024, 1024, 512, 256]
      init: truncated_normal
      optimizer: sgd
      learning_rate: 0.1
      batch_size: 2048
      steps: 8000
      report_every_seconds: 10
      checkpoint_at_start: false
      checkpoint_count: 4  # ours
      workers: 2  # ours
    sharding: {tables: {all: row_wise}}
  servers:
    <<: *published
    backend: tensorflow
    servers: 2  # ours

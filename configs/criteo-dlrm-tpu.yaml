# A small DLRM on Criteo, on a TPU, written as a SavedModel too.
# The settings are the published ones, but for those marked "ours".
# Run: TPU_NAME=local ctrflow run criteo-dlrm-tpu --set "data.train=day_*.gz"
name: criteo-dlrm-tpu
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
    backend: tensorflow
    distribution: tpu
    embedding_dim: 4
    bottom_mlp: [8, 4]
    interaction: dot
    top_mlp: [128, 64]
    optimizer: adam  # at ctrflow's default rate, which is ours
    batch_size: 1024
    steps: 1000
    eval_every_steps: 100
    eval_batches: 100
    saved_model: true  # or a folder of yours, such as gs://BUCKET/dlrm

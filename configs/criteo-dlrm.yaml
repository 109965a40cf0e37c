# HugeCTR's DLRM on Criteo, with tables sharded table-wise.
# The settings are the published ones, but for those marked "ours".
# Run: ctrflow run criteo-dlrm --set "data.train=day_*.gz"
name: criteo-dlrm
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
    embedding_dim: 128
    bottom_mlp: [512, 256, 128]
    interaction: dot
    top_mlp: [1024, 1024, 512, 256]
    optimizer: sgd  # at ctrflow's default rate, which is ours
    batch_size: 2720
    steps: 10000
    eval_every_steps: 3200
    eval_batches: 100
    checkpoint_every_steps: 3200
    report_every_steps: 1000
    workers: 2  # ours

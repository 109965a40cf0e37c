# NVIDIA's hybrid-parallel DLRM on Horovod, on synthetic batches or split-binary Criteo.
# The settings are the published ones, but for those marked "ours".
# Run: ctrflow run criteo-dlrm-horovod --set data.train=split_binary/
name: criteo-dlrm-horovod
data:
  train: {synthetic: 22282240, table_rows: 1000}  # 340 batches
  label: label
  dense: [I1, I2, I3, I4, I5, I6, I7, I8, I9, I10, I11, I12, I13]
  categorical: [C1, C2, C3, C4, C5, C6, C7, C8, C9, C10, C11, C12, C13,
                C14, C15, C16, C17, C18, C19, C20, C21, C22, C23, C24, C25, C26]
models:
  main:
    backend: tensorflow
    distribution: horovod
    workers: 2  # ours
    sharding: {strategy: memory_balanced, input: model_parallel}
    embedding_dim: 128
    bottom_mlp: [512, 256, 128]
    interaction: dot
    top_mlp: [1024, 1024, 512, 256]
    optimizer: sgd
    learning_rate: 24.0
    warmup_steps: 8000
    decay_start: 48000
    decay_steps: 24000
    batch_size: 65536
    drop_last: true
    epochs: 1  # ours
    tables_npz: true

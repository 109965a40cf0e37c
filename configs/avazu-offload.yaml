# An MLP on Avazu, with its tables in host memory.
# The settings are the published ones, but for those marked "ours".
# Run: ctrflow run avazu-offload --set data.train=train.gz
name: avazu-offload
data:
  train: data/avazu/train.gz
  label: click
  categorical: [C1, banner_pos, site_id, site_domain, site_category, app_id, app_domain,
                app_category, device_id, device_ip, device_model, device_type, device_conn_type,
                C14, C15, C16, C17, C18, C19, C20, C21]
  time: {column: hour, format: "%y%m%d%H"}  # ours: its hour and weekday are two more columns
etl:
  min_count: 1  # ours
models:
  main:
    embedding_dim: 128
    interaction: concat
    top_mlp: [512, 256, 64]
    optimizer: sgd
    learning_rate: 0.01
    batch_size: 8192
    epochs: 1  # ours
    offload: host

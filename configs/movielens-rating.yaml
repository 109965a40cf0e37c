# An MLP that predicts MovieLens 1M's ratings, with its tables in host memory.
# The settings are the published ones, but for those marked "ours".
# Run: ctrflow fetch ml-1m && ctrflow run movielens-rating
name: movielens-rating
data:
  train: data/ml-1m/ratings.dat
  columns: [user, movie, rating, timestamp]
  label: {column: rating, task: regression}
  categorical: [user, movie]  # ours
models:
  main:
    embedding_dim: 128
    interaction: concat
    top_mlp: [512, 256, 64]
    optimizer: sgd
    learning_rate: 0.01
    table_learning_rate: 10.0  # ours: a row gets about a thousandth of a batch's gradient
    batch_size: 2048
    epochs: 10
    offload: host

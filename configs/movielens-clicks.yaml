# Clicks on MovieLens 25M: the user, the movie and their cross.
# The settings are the published ones, but for those marked "ours".
# Run: ctrflow fetch ml-25m && ctrflow run movielens-clicks
name: movielens-clicks
seed: 0
data:
  train: data/ml-25m/ratings.csv
  label: {column: rating, above: 3}
  categorical: [userId, movieId]
  crosses: {user_movie: [userId, movieId]}  # ours, in place of a quotient of the ids
  split: {valid: 0.2}
models:
  main:
    embedding_dim: 16  # the layers and the optimizer are ctrflow's defaults, which are ours
export:
  max_batch_size: 64

# MovieLens latest-small: will this user give this movie more than 3 stars?
# Run: ctrflow fetch ml-latest-small && ctrflow run movielens
name: movielens
data:
  train: data/ml-latest-small/ratings.csv
  label: {column: rating, above: 3}
  categorical: [userId, movieId]

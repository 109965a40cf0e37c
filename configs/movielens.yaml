# MovieLens (latest-small or 25M): will this user give this movie more than 3 stars?
# Run: ctrflow run movielens --set data.train=ratings.csv
name: movielens
data:
  train: data/ml-latest-small/ratings.csv
  label: {column: rating, above: 3}
  categorical: [userId, movieId]

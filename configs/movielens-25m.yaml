# MovieLens 25M with genres and times, validated on the newest ratings.
# Run: ctrflow fetch ml-25m && ctrflow run movielens-25m
name: movielens-25m
data:
  train: data/ml-25m/ratings.csv
  label: {column: rating, above: 3}
  categorical: [userId, movieId]
  multi_valued: {genres: "|"}
  time: {column: timestamp, format: unix}
  joins:
    - {path: data/ml-25m/movies.csv, key: movieId, take: [genres]}
  split: {by: time}

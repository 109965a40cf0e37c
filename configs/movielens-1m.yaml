# MovieLens 1M, joined to its users and movies.
# Run: ctrflow fetch ml-1m && ctrflow run movielens-1m
name: movielens-1m
data:
  train: data/ml-1m/ratings.dat
  columns: [user, movie, rating, timestamp]
  label: {column: rating, above: 3}
  categorical: [user, movie, sex, age, occupation, zip]
  multi_valued: {genres: "|"}
  time: {column: timestamp, format: unix}
  joins:
    - path: data/ml-1m/users.dat
      columns: [user, sex, age, occupation, zip]
      key: user
      take: [sex, age, occupation, zip]
    - path: data/ml-1m/movies.dat
      columns: [movie, title, genres]
      encoding: latin-1
      key: movie
      take: [genres]

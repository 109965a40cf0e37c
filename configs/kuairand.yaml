# KuaiRand's short videos: click, long view, like and watch time, with hourly counters.
# Run: ctrflow run kuairand (docs/getting-started/tutorial.md says how to get its files)
name: kuairand
data:
  train: [data/kuairand/logs/2022-04-*.parquet, "data/kuairand/logs/2022-05-0[1-4].parquet"]
  valid: data/kuairand/logs/2022-05-0[56].parquet
  test: data/kuairand/logs/2022-05-0[78].parquet
  label: is_click
  tasks:
    long_view: long_view
    like: is_like
    watch: {column: play_time_ms, task: regression}
  dense: [duration_ms]
  categorical: [user_id, video_id, tab, user_active_degree, follow_user_num_range,
                fans_user_num_range, register_days_range, author_id, video_type, upload_type,
                music_id, tag]
  time: {column: time_ms, format: unix_ms, features: []}
  joins:
    - path: data/kuairand/users.csv
      key: user_id
      take: [user_active_degree, follow_user_num_range, fans_user_num_range, register_days_range]
    - path: data/kuairand/videos.csv
      key: video_id
      take: [author_id, video_type, upload_type, music_id, tag]
  past: {every: 1h, counters: auto}

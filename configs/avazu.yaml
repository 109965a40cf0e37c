# Avazu's mobile ad clicks (40 million rows), validated on the newest hours.
# Run: ctrflow run avazu --set data.train=train.gz
name: avazu
data:
  train: data/avazu/train.gz
  label: click
  categorical: [C1, banner_pos, site_id, site_domain, site_category, app_id, app_domain,
                app_category, device_id, device_ip, device_model, device_type, device_conn_type,
                C14, C15, C16, C17, C18, C19, C20, C21]
  time: {column: hour, format: "%y%m%d%H"}
  split: {by: time}
etl:
  min_count: 5

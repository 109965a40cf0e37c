# Expedia's hotel searches: clicks and bookings, without the effect of each hotel's position.
# Run: ctrflow fetch expedia, and follow what it says; then ctrflow run expedia
name: expedia
data:
  train: data/expedia/train.csv
  missing: ["NULL"]
  label: click_bool
  tasks:
    booking: {column: booking_bool, given: label}
  position: position
  dense: [price_usd, prop_review_score, prop_location_score1, prop_location_score2,
          prop_log_historical_price, srch_length_of_stay, srch_booking_window]
  categorical: [prop_id, prop_country_id, prop_starrating, prop_brand_bool, promotion_flag,
                site_id, visitor_location_country_id, srch_destination_id, srch_adults_count,
                srch_children_count]
  time: date_time
  split: {by: time}
evaluation:
  group_by: srch_id
export:
  blend: {label: 1, booking: 4}

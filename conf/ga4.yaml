# Google Analytics 4's BigQuery export: satisfaction run --config conf/ga4.yaml --input DIRECTORY
input:
  format: ga4
  time_zone: America/New_York   # the GA4 property's time zone, so that dates match its reports
  late_days: 3                  # a day's export keeps changing for three days
  columns:
    traffic_medium: traffic_source.medium   # any other field can become an attribute

# AOL-style logs: AnonID, Query, QueryTime, ItemRank and ClickURL, separated by tabs.
input:
  format: aol
  time_zone: America/New_York

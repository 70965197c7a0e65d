name: bookshop
profile: bookshop
require-dbt-version: ">=1.10.5"

flags:
  send_anonymous_usage_stats: false

vars:
  # Bestsellers and reorders look at this many days, ending with the latest sale.
  recent_days: 28
  # A book is reordered when its stock would last fewer days than this.
  cover_days: 21

models:
  bookshop:
    staging:
      +materialized: view
      +schema: staging
    marts:
      +materialized: table

name: shop
profile: bookshop

flags:
  send_anonymous_usage_stats: false

models:
  shop:
    staging:
      +materialized: view
      +schema: staging
    marts:
      +materialized: table

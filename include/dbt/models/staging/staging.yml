# The loader already holds each raw table to its keys and checks, so these need few tests.
sources:
  - name: raw
    tables:
      - name: orders
      - name: returns
      - name: catalogue
      - name: stock
      - name: stock_history
      - name: till_sales
  - name: erp
    tables:
      - name: stores

models:
  - name: stg_orders
    description: One row for each web order, in its latest state.
    columns:
      - name: status
        description: Any status but `cancelled` counts as a sale, so a new one needs a decision.
        data_tests:
          - accepted_values:
              arguments:
                values: [placed, shipped, cancelled]
  - name: stg_returns
    description: One row for each return of a web order.
  - name: stg_catalogue
    description: One row for each book.
  - name: stg_stock
    description: One row for each book and region, as of the latest snapshot.
  - name: stg_stock_history
    description: One row for each period in which a book's stock in a region stayed the same.
  - name: stg_stores
    description: One row for each store.
  - name: stg_till_sales
    description: One row for each line rung up at a till.

models:
  - name: daily_web_sales
    description: >
      One row for each day, region and currency: web orders on the day they were placed, and returns on
      the day they came back. It needs no partner's file. Built whole each time, so a late or changed
      order corrects its own day.
    data_tests:
      - has_grain:
          arguments: {columns: [day, region, currency]}
      - holds:
          name: each_order_is_at_least_one_copy
          arguments: {condition: copies_sold >= orders}

  - name: daily_sales
    description: One row for each day, region and currency, over the web and the tills.
    data_tests:
      - has_grain:
          arguments: {columns: [day, region, currency]}
      - holds:
          name: net_sales_add_up
          arguments: {condition: net_sales + refunds = web_sales + till_sales}

  - name: bestsellers
    description: >
      One row for each book sold recently, ranked by copies, since money in several currencies has no sum.
      A book that the catalogue lacks has no title.
    columns:
      - name: isbn
        data_tests: [unique, not_null]

  - name: store_sales
    description: One row for each store and currency, with its takings at the tills for each square metre.
    data_tests:
      - has_grain:
          arguments: {columns: [store, currency]}

  - name: stock_outs
    description: One row for each book and region that has been out of stock, with for how long.

  - name: reorders
    description: One row for each book and region whose stock, with what is on order, will not cover its sales.
    data_tests:
      - has_grain:
          arguments: {columns: [isbn, region]}
      - holds:
          name: something_is_to_be_ordered
          arguments: {condition: copies_to_order > 0}

unit_tests:
  - name: currencies_stay_apart_and_returns_fall_on_their_own_day
    model: daily_web_sales
    given:
      - input: ref('stg_orders')
        rows:
          - {order_date: 2026-03-01, region: eu, currency: EUR, quantity: 2, amount: 20, is_sale: true}
          - {order_date: 2026-03-01, region: eu, currency: GBP, quantity: 1, amount: 9, is_sale: true}
          - {order_date: 2026-03-01, region: eu, currency: EUR, quantity: 5, amount: 50, is_sale: false}
      - input: ref('stg_returns')
        rows:
          - {return_date: 2026-03-04, region: eu, currency: EUR, quantity: 1, refund: 10}
    expect:
      rows:
        - {day: 2026-03-01, currency: EUR, orders: 1, sales: 20, refunds: 0}
        - {day: 2026-03-01, currency: GBP, orders: 1, sales: 9, refunds: 0}
        - {day: 2026-03-04, currency: EUR, orders: 0, sales: 0, refunds: 10}

  - name: only_books_that_will_run_out_are_reordered
    model: reorders
    given:
      - input: ref('stg_orders')
        rows:
          - {order_date: 2026-03-01, isbn: covered, region: eu, quantity: 28, is_sale: true}
          - {order_date: 2026-03-01, isbn: short, region: eu, quantity: 20, is_sale: true}
          - {order_date: 2025-03-01, isbn: long ago, region: eu, quantity: 99, is_sale: true}
      - input: ref('stg_till_sales')
        rows:
          - {sold_on: 2026-03-02, isbn: short, region: eu, quantity: 8}
          - {sold_on: 2962-03-02, isbn: mistyped year, region: eu, quantity: 1}
          - {sold_on: 2026-03-02, isbn: unstocked, region: us, quantity: 4}
      - input: ref('stg_stock')
        rows:
          - {isbn: covered, region: eu, on_hand: 11, on_order: 10}
          - {isbn: short, region: eu, on_hand: 5, on_order: 1}
      - input: ref('stg_catalogue')
        rows: []
    expect:
      rows:
        - {isbn: short, copies_to_order: 15}
        - {isbn: unstocked, copies_to_order: 3}

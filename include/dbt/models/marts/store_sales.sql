with stores as (
    select * from {{ ref('stg_stores') }}
),

till_sales as (
    select * from {{ ref('stg_till_sales') }}
),

takings as (
    select store, currency, sum(quantity) as copies_sold, sum(amount)::numeric(14, 2) as sales
    from till_sales
    group by store, currency
)

select takings.*, stores.floor_area, round(takings.sales / nullif(stores.floor_area, 0), 2) as sales_per_square_metre
from takings
left join stores using (store)

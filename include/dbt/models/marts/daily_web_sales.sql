with orders as (
    select * from {{ ref('stg_orders') }}
),

returns as (
    select * from {{ ref('stg_returns') }}
),

movements as (
    select order_date as day, region, currency, 1 as orders, quantity as sold, amount, 0 as returned, 0 as refund
    from orders
    where is_sale
    union all
    select return_date, region, currency, 0, 0, 0, quantity, refund
    from returns
)

select
    day,
    region,
    currency,
    sum(orders) as orders,
    sum(sold) as copies_sold,
    sum(amount)::numeric(14, 2) as sales,
    sum(returned) as copies_returned,
    sum(refund)::numeric(14, 2) as refunds
from movements
group by day, region, currency

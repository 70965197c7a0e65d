with web as (
    select * from {{ ref('daily_web_sales') }}
),

till_sales as (
    select * from {{ ref('stg_till_sales') }}
),

tills as (
    select sold_on as day, region, currency, sum(quantity) as copies_sold, sum(amount) as sales
    from till_sales
    group by sold_on, region, currency
),

joined as (
    select
        day,
        region,
        currency,
        coalesce(web.copies_sold, 0) + coalesce(tills.copies_sold, 0) as copies_sold,
        coalesce(web.copies_returned, 0) as copies_returned,
        coalesce(web.sales, 0)::numeric(14, 2) as web_sales,
        coalesce(tills.sales, 0)::numeric(14, 2) as till_sales,
        coalesce(web.refunds, 0)::numeric(14, 2) as refunds
    from web
    full join tills using (day, region, currency)
)

select *, web_sales + till_sales - refunds as net_sales
from joined

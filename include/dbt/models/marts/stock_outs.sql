with stock_history as (
    select * from {{ ref('stg_stock_history') }}
)

select
    isbn,
    region,
    min(valid_from) as first_out_at,
    sum(coalesce(valid_to, greatest(now(), valid_from)) - valid_from) as time_out_of_stock,
    bool_or(valid_to is null) as is_out_now
from stock_history
where on_hand = 0
group by isbn, region

select
    sold_on,
    store,
    lower(region) as region,
    isbn::text as isbn,
    quantity,
    quantity * unit_price as amount,
    upper(currency) as currency
from {{ source('raw', 'till_sales') }}

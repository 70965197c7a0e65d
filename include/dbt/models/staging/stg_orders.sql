select
    order_id,
    region,
    order_date,
    customer_id,
    isbn::text as isbn,
    quantity,
    quantity * unit_price as amount,
    currency::text as currency,
    status,
    status <> 'cancelled' as is_sale
from {{ source('raw', 'orders') }}

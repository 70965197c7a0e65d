select
    return_id,
    order_id,
    region,
    return_date,
    isbn::text as isbn,
    quantity,
    refund,
    currency::text as currency,
    reason
from {{ source('raw', 'returns') }}

select isbn::text as isbn, lower(region) as region, on_hand, on_order
from {{ source('raw', 'stock') }}

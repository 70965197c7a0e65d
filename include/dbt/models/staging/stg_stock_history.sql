select isbn, region, on_hand, _valid_from as valid_from, _valid_to as valid_to
from {{ source('raw', 'stock_history') }}

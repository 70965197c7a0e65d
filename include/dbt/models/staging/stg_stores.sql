select store, lower(region) as region, opened_on, floor_area
from {{ source('erp', 'stores') }}

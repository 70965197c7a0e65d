select isbn::text as isbn, title, author, publisher, published_on
from {{ source('raw', 'catalogue') }}

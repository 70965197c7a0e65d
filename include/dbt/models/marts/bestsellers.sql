with recent_sales as (
    {{ recent_sales() }}
),

catalogue as (
    select * from {{ ref('stg_catalogue') }}
),

by_book as (
    select isbn, sum(copies_sold)::bigint as copies_sold
    from recent_sales
    group by isbn
)

select rank() over (order by copies_sold desc) as position, isbn, title, author, copies_sold
from by_book
left join catalogue using (isbn)

with recent_sales as (
    {{ recent_sales() }}
),

stock as (
    select * from {{ ref('stg_stock') }}
),

catalogue as (
    select * from {{ ref('stg_catalogue') }}
),

needs as (
    select
        isbn,
        region,
        copies_sold,
        coalesce(on_hand, 0) as on_hand,
        coalesce(on_order, 0) as on_order,
        ceil(copies_sold::numeric * {{ var('cover_days') }} / {{ var('recent_days') }})::bigint as copies_needed
    from recent_sales
    left join stock using (isbn, region)
)

select
    isbn,
    region,
    title,
    publisher,
    copies_sold,
    on_hand,
    on_order,
    copies_needed - on_hand - on_order as copies_to_order
from needs
left join catalogue using (isbn)
where copies_needed > on_hand + on_order

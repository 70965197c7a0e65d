{# Copies sold on the web and at the tills, by book and region, in the last `recent_days` that have sales. #}
{% macro recent_sales() %}
    with sales as (
        select order_date as day, isbn, region, quantity from {{ ref('stg_orders') }} where is_sale
        union all
        select sold_on, isbn, region, quantity from {{ ref('stg_till_sales') }}
    )

    select isbn, region, sum(quantity) as copies_sold
    from sales
    {# A mistyped year must not carry the window into the future. #}
    where day <= current_date + 1
      and day > (select max(day) from sales where day <= current_date + 1) - {{ var('recent_days') }}
    group by isbn, region
{% endmacro %}

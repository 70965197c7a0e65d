-- One row for each country.
select country, count(*) as customers
from {{ source('raw', 'customers') }}
group by country

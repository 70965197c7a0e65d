{# A model's schema is the one that it names: `staging`, not dbt's `marts_staging`. A developer has her own. #}
{% macro generate_schema_name(custom_schema_name, node) -%}
    {%- if target.name == 'developer' -%}
        {{ target.schema }}_{{ custom_schema_name or 'marts' }}
    {%- else -%}
        {{ custom_schema_name or target.schema }}
    {%- endif -%}
{%- endmacro %}

{# Each model is a task of its own, and two that create one schema at once would collide. #}
{% macro postgres__create_schema(relation) -%}
    {% call statement('create_schema') %}
        select pg_advisory_xact_lock(hashtextextended('bookshop ddl', 0));
        create schema if not exists {{ relation.without_identifier().include(database=false) }}
    {% endcall %}
{%- endmacro %}

{#
    The nightly run and a backfill may build one model at the same time. dbt's own views and tables
    decide what to rename before they take any lock, and drop their leftovers with CASCADE, so one
    build would break the other. These take turns, and swap the relation within one transaction.
#}

{% materialization view, adapter='postgres' %}
    {{ return(build_in_turn('view')) }}
{% endmaterialization %}

{% materialization table, adapter='postgres' %}
    {{ return(build_in_turn('table')) }}
{% endmaterialization %}

{% macro build_in_turn(kind) %}
    {% set relation = this.incorporate(type=kind) %}
    {% set next = make_intermediate_relation(relation) %}
    {% set existing = load_cached_relation(this) %}

    {{ run_hooks(pre_hooks, inside_transaction=false) }}
    {% call statement('lock') %}
        select pg_advisory_xact_lock(hashtextextended({{ dbt.string_literal('bookshop model ' ~ relation) }}, 0))
    {% endcall %}
    {{ run_hooks(pre_hooks) }}
    {% call statement('main') %}
        {{ get_create_table_as_sql(false, next, sql) if kind == 'table' else get_create_view_as_sql(next, sql) }}
    {% endcall %}
    {% call statement('swap') %}
        {# CASCADE, as in dbt: a view on this model is a later model, and is built again. #}
        drop {{ existing.type | replace('_', ' ') if existing else kind }} if exists {{ relation }} cascade;
        alter {{ kind }} {{ next }} rename to {{ adapter.quote(relation.identifier) }}
    {% endcall %}
    {% if kind == 'table' %}{% do create_indexes(relation) %}{% endif %}
    {% do apply_grants(relation, config.get('grants'), should_revoke=false) %}
    {% do persist_docs(relation, model) %}
    {{ run_hooks(post_hooks) }}
    {% do adapter.commit() %}
    {{ run_hooks(post_hooks, inside_transaction=false) }}
    {{ return({'relations': [relation]}) }}
{% endmacro %}

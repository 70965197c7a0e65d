"""Parsing a DAG starts no dbt, and yet leaves out no model."""

import subprocess

import pytest
from airflow.sdk import DAG

from bookshop_feed_tasks import load_tasks
from bookshop_marts import graph, marts_group, tasks

SOURCES = "sources: [{name: shop, schema: raw, tables: [{name: people, identifier: customers}, {name: lines}]}]"


@pytest.fixture
def models(tmp_path, monkeypatch):
    (folder := tmp_path / "dbt/models").mkdir(parents=True)
    (folder.parent / "dbt_project.yml").write_text("{name: own, profile: bookshop}")
    (folder / "sources.yml").write_text(SOURCES)
    (folder / "any_name.sql").write_text("select * from {{ source('shop', 'people') }}")
    monkeypatch.setattr(graph, "PROJECT", folder.parent)
    monkeypatch.setattr(tasks.settings, "cache_dir", tmp_path / "cache")
    graph.refresh(folder.parent)
    return folder


def upstream_of_each_model():
    feeds = {
        "clients": {"endpoint": "c", "table": "RAW.Customers"},
        "sales": {"endpoint": "s", "table": "raw.sales", "children": {"lines": "raw.lines"}},
        "unread": {"prefix": "u/", "table": "raw.unread"},
    }
    with DAG("own"):
        group = marts_group("marts", after=load_tasks(feeds))
    return {task.outlets[0].name: task.get_flat_relative_ids(upstream=True) for task in group.tasks_map.values()}


def test_a_model_waits_for_the_loads_of_its_sources_and_a_new_one_is_found_without_a_refresh(models, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(subprocess, "Popen", None)
        assert upstream_of_each_model() == {"marts.any_name": {"load_clients", "check_clients"}}
    (models / "new.sql").write_text("select * from {{ source('shop', 'lines') }}")
    assert upstream_of_each_model()["marts.new"] == {"load_sales", "check_sales"}
    with monkeypatch.context() as patch:
        patch.setattr(subprocess, "Popen", None)
        assert len(upstream_of_each_model()) == 2


def test_a_model_declares_what_it_reads_and_another_dags_table_is_made_for_it(models, db, connections, tmp_path):
    (models / "passing.sql").write_text("{{ config(materialized='ephemeral') }} select * from {{ ref('any_name') }}")
    (models / "top.sql").write_text("select * from {{ ref('passing') }}, {{ source('shop', 'lines') }}")
    (tmp_path / "lines.sql").write_text(
        "create schema if not exists raw; create table raw.lines (id integer primary key)"
    )
    hourly = {"lines": {"prefix": "l/", "table": str(tmp_path / "lines.sql"), "history": True}}
    with DAG("own") as dag:
        group = marts_group("marts", feeds=hourly)
    top = group.tasks_map["model.own.top"]
    assert {asset.name for asset in top.inlets} == {"marts.any_name", "raw.lines"}
    assert "create_lines" in top.upstream_task_ids
    for _ in range(2):
        dag.get_task("create_lines").python_callable()
    assert (db.rows(table="raw.lines"), db.rows(table="raw.lines_history")) == ([], [])
    assert db.load("id\n1\n", table="raw.lines", history=True).inserted == 1
    assert db.rows("id", "raw.lines_history") == [(1,)]


def test_a_broken_model_stops_the_import_with_dbts_own_words(models):
    (models / "any_name.sql").write_text("select * from {{ ref('gone') }}")
    with pytest.raises(graph.BrokenProject, match="'gone' which was not found"):
        upstream_of_each_model()

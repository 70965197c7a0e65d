def feed_row(page, table):
    return page.locator(".feeds tr").filter(has_text=f"public.{table} ")


def last_load(warehouse, dag_id, outcome="success"):
    query = "select max(load_id) from bookshop_meta.loads where dag_id = %s and outcome = %s"
    return warehouse.one(query, [dag_id, outcome])

from collections import Counter
from decimal import Decimal

from bookshop_ingest.cells.json_text import decode_json
from bookshop_local.standin import partners


def records(stack, endpoint):
    return [decode_json(entry.json) for entry in stack.standins.api.select(endpoint, {})[0]]


def assert_marts_match_the_shop(stack, warehouse):
    """Against totals that are worked out straight from the stand-in's data."""
    net = Counter()
    for order in records(stack, "orders"):
        if order["status"] != "cancelled":
            net[order["order_date"], order["region"], order["currency"]] += order["quantity"] * order["unit_price"]
    for each in records(stack, "returns"):
        net[each["return_date"], each["region"], each["currency"]] -= each["refund"]
    for day in stack.standins.storage.days_delivered("till_sales"):
        for sale in partners.till_sales(day):
            net[str(sale["sold_on"]), sale["region"], sale["currency"]] += sale["quantity"] * sale["unit_price"]
    rows = warehouse.run("select day::text, region, currency, net_sales from marts.daily_sales")
    assert {tuple(row[:3]): row[3] for row in rows} == {key: Decimal(total) for key, total in net.items()}
    assert warehouse.one("select count(*) from marts.bestsellers where title is not null") > 100
    assert warehouse.one("select count(*) from marts.reorders") > 0
    assert warehouse.one("select sum(sales) from marts.store_sales where floor_area = 420") == warehouse.one(
        "select sum(quantity * unit_price) from raw.till_sales where store = 'Leeds'"
    )
    out_now = warehouse.one("select count(*) from raw.stock where on_hand = 0")
    assert warehouse.one("select count(*) from marts.stock_outs where is_out_now") == out_now > 0

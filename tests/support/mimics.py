"""Just enough of three shops' APIs, from their documentation, to meet the traps that docs/apis.md names."""

import base64
import json
from datetime import UTC, datetime, timedelta, timezone

from bookshop_local.standin.web import json_response


def shopify(request, orders):
    if request.headers.get("X-Shopify-Access-Token") != "TOKEN" or request.path != "/admin/api/2026-10/orders.json":
        return json_response({"errors": "Not Found"}, 404)
    query = request.query
    if "page_info" in query:
        if set(query) - {"page_info", "limit", "fields"}:
            return json_response({"errors": {"page_info": "Invalid value."}}, 400)
        query = json.loads(base64.urlsafe_b64decode(query["page_info"]))
    low, high = (
        datetime.fromisoformat(query.get(f"updated_at_{end}", year))
        for end, year in (("min", "1970-01-01T00:00Z"), ("max", "2999-01-01T00:00Z"))
    )
    found = [o for o in orders if low <= o["updated"] <= high and (query.get("status") == "any" or o["id"] % 2)]
    start, limit = query.get("start", 0), min(int(request.query.get("limit", 50)), 250)
    links = {}
    if found[start + limit :]:
        info = base64.urlsafe_b64encode(json.dumps(query | {"start": start + limit}).encode()).decode()
        links["Link"] = f'<{request.origin}{request.path}?limit={limit}&page_info={info}>; rel="next"'
    page = [
        {
            "id": 2**40 + order["id"],
            "customer": {"id": order["id"]} if order["id"] % 3 else None,
            "total_price": f"{order['cents'] / 100:.2f}",
            "currency": "EUR",
            "financial_status": "paid",
            "line_items": [{"quantity": 1}],
            "updated_at": order["updated"].astimezone(timezone(timedelta(hours=-5))).isoformat(),
        }
        for order in found[start : start + limit]
    ]
    return json_response({"orders": page}, headers=links)


def woocommerce(request, orders, site=timezone(timedelta(hours=10))):
    if request.headers.get("Authorization") != "Basic " + base64.b64encode(b"CONSUMER_KEY:CONSUMER_SECRET").decode():
        return json_response({"code": "woocommerce_rest_cannot_view"}, 401)
    query = request.query
    number, size = int(query.get("page", 1)), int(query.get("per_page", 10))
    if number < 1 or size > 100:
        return json_response({"code": "rest_invalid_param"}, 400)

    def wall(moment, zone):
        return moment.astimezone(zone).replace(tzinfo=None) if moment.tzinfo else moment

    low, high = (
        wall(datetime.fromisoformat(query.get(f"modified_{end}", day)), site)
        for end, day in (("after", "1970-01-01"), ("before", "2999-01-01"))
    )
    found = [
        o for o in orders if low < wall(o["updated"], UTC if query.get("dates_are_gmt") == "true" else site) < high
    ]
    page = [
        {
            "id": order["id"],
            "status": "completed",
            "total": f"{order['cents'] / 100:.2f}",
            "currency": "AUD",
            "line_items": [],
            "date_modified": wall(order["updated"], site).isoformat(),
            "date_modified_gmt": wall(order["updated"], UTC).isoformat(),
            "_links": {"self": [{"href": "…"}]},
        }
        for order in found[(number - 1) * size : number * size]
    ]
    return json_response(page, headers={"X-WP-Total": str(len(found)), "X-WP-TotalPages": str(-(-len(found) // size))})


def stripe(request, orders):
    query = request.query
    if request.headers.get("Authorization") != "Bearer RESTRICTED_KEY":
        return json_response({"error": {"type": "invalid_request_error"}}, 401)
    if set(query) - {"limit", "starting_after", "created[gte]", "created[lt]"}:
        return json_response({"error": {"code": "parameter_unknown"}}, 400)
    charges = [
        {"id": f"ch_{o['id']}", "amount": o["cents"], "amount_refunded": 0, "currency": "usd", "status": "succeeded"}
        | {"created": int(o["created"].timestamp())}
        for o in sorted(orders, key=lambda order: order["created"], reverse=True)
        if int(query.get("created[gte]", 0)) <= o["created"].timestamp() < int(query.get("created[lt]", 2**40))
    ]
    start = [charge["id"] for charge in charges].index(query["starting_after"]) + 1 if "starting_after" in query else 0
    end = start + min(int(query.get("limit", 10)), 100)
    return json_response(
        {"object": "list", "url": "/v1/charges", "has_more": end < len(charges), "data": charges[start:end]}
    )

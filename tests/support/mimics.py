"""Just enough of twelve retail APIs, from their documentation, to have the traits that trip a loader up."""

import base64
import json
import re
from datetime import UTC, datetime, timedelta, timezone
from email.utils import format_datetime
from urllib.parse import parse_qsl

from bookshop_local.standin.web import Response, json_response

BASIC = "Basic " + base64.b64encode(b"CLIENT_ID:SECRET").decode()
FIRST, LAST = "1970-01-01T00:00Z", "2999-01-01T00:00Z"


def moment(text):
    parsed = datetime.fromisoformat(text)
    return parsed if parsed.tzinfo else parsed.replace(tzinfo=UTC)


def price(cents):
    return f"{cents / 100:.2f}"


def currency(order):
    return "USD" if order["id"] % 3 else "EUR"


def refunded(order):
    """In cents."""
    return order["cents"] // 2 if order["id"] % 10 == 1 else 0


def is_cancelled(order):
    return order["id"] % 10 == 2


def is_captured_in_part(order):
    return order["id"] % 10 == 3


def refused(status=400):
    return json_response({"message": "no"}, status)


class Mimics:
    """Each service is a method. An access token lasts for three requests."""

    def __init__(self, orders):
        self.orders, self.served, self.requests = orders, 0, 0
        self.uses, self.refresh = {}, "REFRESH"

    def serve(self, found, start, size):
        page = found[start : start + size]
        self.served += len(page)
        return page

    def between(self, low=None, high=None, field="updated"):
        low, high = moment(low or FIRST), moment(high or LAST)
        return sorted((o for o in self.orders if low <= o[field] <= high), key=lambda order: order[field])

    def token(self, request, grant, *, in_body=False, rotates=False):
        form = dict(parse_qsl(request.body.decode()))
        is_client = request.headers.get("Authorization") == BASIC
        if in_body:
            is_client = (form.get("client_id"), form.get("client_secret")) == ("CLIENT_ID", "SECRET")
        if not is_client or form["grant_type"] != grant or form.get("refresh_token", self.refresh) != self.refresh:
            return json_response({"error": "invalid_grant"}, 400)
        self.uses[token := f"access-{len(self.uses)}"] = 0
        if rotates:
            self.refresh = f"refresh-{len(self.uses)}"
        rotated = {"refresh_token": self.refresh} if rotates else {}
        return json_response({"access_token": token, "token_type": "User Access Token", "expires_in": 3600, **rotated})

    def is_expired(self, request, header="Authorization"):
        token = request.headers.get(header, "").removeprefix("Bearer ")
        if token in self.uses:
            self.uses[token] += 1
        return self.uses.get(token, 99) > 3

    def shopify(self, request):
        if request.path == "/admin/oauth/access_token":
            return self.token(request, "client_credentials", in_body=True)
        if self.is_expired(request, "X-Shopify-Access-Token"):
            return refused(401)
        self.requests += 1
        if self.requests == 2:
            return json_response({"errors": [{"message": "Throttled", "extensions": {"code": "THROTTLED"}}]})
        variables = json.loads(request.body)["variables"]
        asked = set(re.findall(r"\w+", json.loads(request.body)["query"]))
        found, start = self.between(variables["filter"].split("'")[1]), int(variables.get("after", "c0")[1:])
        nodes = [
            {
                "id": f"gid://shopify/Order/{order['id']}",
                "updatedAt": order["updated"].isoformat(),
                "cancelledAt": order["updated"].isoformat() if is_cancelled(order) else None,
                "test": False,
                **{
                    name: {
                        "presentmentMoney": {"amount": price(order["cents"] - less), "currencyCode": currency(order)}
                    }
                    for name, less in (
                        ("totalPriceSet", 0),
                        ("currentTotalPriceSet", refunded(order)),
                        ("netPaymentSet", refunded(order)),
                    )
                    if name in asked
                },
                "lineItems": {
                    "nodes": [{"id": order["id"], "sku": "A", "currentQuantity": 1}],
                    "pageInfo": {"hasNextPage": False},
                },
            }
            for order in self.serve(found, start, 200)
        ]
        info = {"hasNextPage": start + 200 < len(found), "endCursor": f"c{start + len(nodes)}"}
        return json_response({"data": {"orders": {"nodes": nodes, "pageInfo": info}}, "extensions": {"cost": {}}})

    def woocommerce(self, request, site=timezone(timedelta(hours=10))):
        if (
            request.headers.get("Authorization")
            != "Basic " + base64.b64encode(b"CONSUMER_KEY:CONSUMER_SECRET").decode()
        ):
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
            o
            for o in self.orders
            if low < wall(o["updated"], UTC if query.get("dates_are_gmt") == "true" else site) < high
            and o.get("is_binned", False) == (query.get("status") == "trash")
        ]
        page = [
            {
                "id": order["id"],
                "status": "trash" if order.get("is_binned") else "cancelled" if is_cancelled(order) else "completed",
                "total": price(order["cents"]),
                "currency": currency(order),
                "refunds": [{"id": 1, "reason": "", "total": price(-refunded(order))}] * bool(refunded(order)),
                "line_items": [],
                "date_modified": wall(order["updated"], site).isoformat(),
                "date_modified_gmt": wall(order["updated"], UTC).isoformat(),
                "_links": {"self": [{"href": "…"}]},
            }
            for order in self.serve(found, (number - 1) * size, size)
        ]
        return json_response(
            page, headers={"X-WP-Total": str(len(found)), "X-WP-TotalPages": str(-(-len(found) // size))}
        )

    def stripe(self, request):
        query = request.query
        if request.headers.get("Authorization") != "Bearer RESTRICTED_KEY":
            return json_response({"error": {"type": "invalid_request_error"}}, 401)
        if set(query) - {"limit", "starting_after", "created[gte]", "created[lt]"}:
            return json_response({"error": {"code": "parameter_unknown"}}, 400)
        # The account is an old one. Some of its payments were captured in part, and 20 cents were released.
        released = 0 if request.headers.get("Stripe-Version", "2024-06-20") >= "2025-03-31" else 20
        charges = [
            {
                "id": f"ch_{o['id']}",
                "amount": o["cents"] + (20 if is_captured_in_part(o) else 0),
                "amount_captured": 0 if is_cancelled(o) else o["cents"],
                "amount_refunded": refunded(o) + (released if is_captured_in_part(o) else 0),
                "currency": currency(o).lower(),
                "disputed": False,
                "status": "succeeded",
            }
            | {"created": int(o["created"].timestamp())}
            for o in sorted(self.orders, key=lambda order: order["created"], reverse=True)
            if int(query.get("created[gte]", 0)) <= o["created"].timestamp() < int(query.get("created[lt]", 2**40))
        ]
        start = (
            [charge["id"] for charge in charges].index(query["starting_after"]) + 1 if "starting_after" in query else 0
        )
        end = start + min(int(query.get("limit", 10)), 100)
        return json_response(
            {
                "object": "list",
                "url": "/v1/charges",
                "has_more": end < len(charges),
                "data": self.serve(charges, start, end - start),
            }
        )

    def square(self, request):
        body = json.loads(request.body)
        if (
            request.headers.get("Authorization") != "Bearer TOKEN"
            or body["query"]["sort"]["sort_field"] != "UPDATED_AT"
        ):
            return refused()
        found = self.between(body["query"]["filter"]["date_time_filter"]["updated_at"]["start_at"])
        start, size = int(body.get("cursor", "c0")[1:]), body["limit"]
        orders = []
        for order in self.serve(found, start, size):
            sale, back = (
                {"amount": cents, "currency": currency(order)} for cents in (order["cents"], -refunded(order))
            )
            shared = {
                "state": "CANCELED" if is_cancelled(order) else "COMPLETED",
                "updated_at": order["updated"].isoformat(),
            }
            orders.append(
                {"id": f"o{order['id']}", "total_money": sale, "net_amounts": {"total_money": sale}, **shared}
            )
            if refunded(order):
                orders.append(
                    {"id": f"r{order['id']}", "returns": [{}], "net_amounts": {"total_money": back}, **shared}
                )
                orders.append({"id": f"open{order['id']}", **shared, "state": "OPEN"})
        cursor = {"cursor": f"c{start + size}"} if found[start + size :] else {}
        return json_response({"orders": orders, **cursor} if orders else {})

    def bigcommerce(self, request):
        query = request.query
        if request.headers.get("X-Auth-Token") != "TOKEN" or int(query["page"]) < 1:
            return refused()
        found = self.between(query.get("min_date_modified"), query.get("max_date_modified"))
        page = [
            {"id": o["id"], "cents": o["cents"], "date_modified": format_datetime(o["updated"]), "is_deleted": False}
            for o in self.serve(found, (int(query["page"]) - 1) * 250, 250)
        ]
        return json_response(page) if page else Response(status=204)

    def lightspeed(self, request):
        sales = [{"id": o["id"], "cents": o["cents"], "version": int(o["updated"].timestamp())} for o in self.between()]
        page = self.serve([sale for sale in sales if sale["version"] > int(request.query.get("after", 0))], 0, 200)
        versions = [sale["version"] for sale in page]
        return json_response(
            {"data": page, "version": {"min": min(versions, default=None), "max": max(versions, default=None)}}
        )

    def amazon(self, request):
        if request.path == "/auth/o2/token":
            return self.token(request, "refresh_token", in_body=True)
        if self.is_expired(request, "x-amz-access-token"):
            return refused(403)
        query = request.query
        if moment(query["lastUpdatedAfter"]) < datetime.now(UTC) - timedelta(days=730):
            return refused()
        found, start = self.between(query["lastUpdatedAfter"]), int(query.get("paginationToken", "t0")[1:])
        orders = [
            {"orderId": f"a{o['id']}", "lastUpdatedTime": o["updated"].isoformat(), "orderItems": []}
            | {"proceeds": {"grandTotal": {"amount": price(o["cents"]), "currencyCode": currency(o)}}}
            | (
                {"fulfillment": {"fulfillmentStatus": "CANCELLED" if is_cancelled(o) else "SHIPPED"}}
                if "FULFILLMENT" in query["includedData"]
                else {}
            )
            for o in self.serve(found, start, 100)
        ]
        pagination = {"pagination": {"nextToken": f"t{start + 100}"}} if found[start + 100 :] else {}
        return json_response({"orders": orders, **pagination})

    def ebay(self, request):
        if request.path == "/identity/v1/oauth2/token":
            return self.token(request, "refresh_token")
        if self.is_expired(request):
            return refused(401)
        if not (bound := re.fullmatch(r"lastmodifieddate:\[(.*\.\d{3}Z)\.\.\]", request.query["filter"])):
            return refused()
        found, start = self.between(bound[1]), int(request.query["offset"])
        orders = [
            {"id": o["id"], "cents": o["cents"], "lastModifiedDate": o["updated"].isoformat()}
            for o in self.serve(found, start, 200)
        ]
        following = {"next": f"{request.origin}/next"} if found[start + 200 :] else {}
        return json_response({"orders": orders, "total": len(found), "warnings": [{"errorId": 1}], **following})

    def paypal(self, request):
        if request.path == "/v1/oauth2/token":
            return self.token(request, "client_credentials")
        if request.headers.get("Authorization", "").removeprefix("Bearer ") not in self.uses:
            return refused(401)
        query, now = request.query, datetime.now(UTC)
        low, high = moment(query["start_date"]), moment(query["end_date"])
        if high - low > timedelta(days=31) or not now - timedelta(days=1095) < low < now - timedelta(hours=3):
            return refused()
        found = self.between(query["start_date"], query["end_date"], "created")
        details = [
            {
                "transaction_info": {
                    "transaction_id": f"{prefix}{o['id']}",
                    "transaction_event_code": code,
                    "transaction_amount": {"currency_code": currency(o), "value": price(cents)},
                    "transaction_status": "D" if is_cancelled(o) else "S",
                    "transaction_initiation_date": f"{o['created']:%Y-%m-%dT%H:%M:%S%z}",
                }
            }
            for o in found
            # A payment, its refund, and a hold with its release.
            for prefix, code, cents in [("T", "T0006", o["cents"])]
            + [("R", "T1107", -refunded(o)), ("H", "T1110", -100), ("H", "T1111", 100)] * bool(refunded(o))
        ]
        page = self.serve(details, (int(query["page"]) - 1) * 500, 500)
        counts = {"total_items": len(details), "total_pages": -(-len(details) // 500)}
        return json_response({"account_number": "A1", **({"transaction_details": page} if page else {}), **counts})

    def xero(self, request):
        if request.path == "/connect/token":
            return self.token(request, "refresh_token", rotates=True)
        if self.is_expired(request) or request.headers.get("xero-tenant-id") != "TENANT":
            return refused(401)
        found = self.between(request.headers.get("If-Modified-Since"))
        invoices = [
            {"ID": o["id"], "Cents": o["cents"], "UpdatedDateUTC": f"/Date({o['updated'].timestamp():.0f}000+0000)/"}
            for o in self.serve(found, max(int(request.query["page"]) - 1, 0) * 100, 100)
        ]
        return json_response({"Status": "OK", "Invoices": invoices, "pagination": {"pageCount": -(-len(found) // 100)}})

    def quickbooks(self, request):
        if request.path == "/oauth2/v1/tokens/bearer":
            return self.token(request, "refresh_token", rotates=True)
        if self.is_expired(request):
            return refused(401)
        low, start = re.search(r">= '(.*?)' .*STARTPOSITION (\d+) MAXRESULTS 300", request.query["query"]).groups()
        invoices = [
            {"Id": str(o["id"]), "Cents": o["cents"], "MetaData": {"LastUpdatedTime": o["updated"].isoformat()}}
            for o in self.serve(self.between(low), int(start) - 1, 300)
        ]
        return json_response({"QueryResponse": {"Invoice": invoices} if invoices else {}})

    def hubspot(self, request, most=400):
        body = json.loads(request.body)
        [between] = body["filterGroups"][0]["filters"]
        low, high = (datetime.fromtimestamp(between[end] / 1000, UTC).isoformat() for end in ("value", "highValue"))
        found, start = self.between(low, high), int(body.get("after", 0))
        if start >= most:
            return refused()
        results = [
            {"id": str(o["id"]), "properties": {"cents": str(o["cents"])}, "updatedAt": o["updated"].isoformat()}
            for o in self.serve(found, start, 200)
        ]
        paging = {"paging": {"next": {"after": str(start + 200)}}} if found[start + 200 :] else {}
        return json_response({"total": len(found), "results": results, **paging})

"""The connections' forms, in a real browser."""

import json
import re

from playwright.sync_api import expect

from bookshop import BookshopApiHook, BookshopStorageHook, BookshopWarehouseHook, pgp_keys


def edit(browser, conn_id):
    browser.get_by_role("row", name=conn_id).get_by_role("button", name="Edit").click()
    return lambda name: browser.locator(f"[name=element_{name}]")


def close(browser):
    browser.get_by_role("dialog").get_by_role("button", name="Close").click()


def fill_in(airflow, browser, conn_id, extras):
    """Types into the form's own fields, saves, and returns the extras as they were stored."""
    field = edit(browser, conn_id)
    for name, value in extras.items():
        field(name).fill(value)
    with browser.expect_response(lambda reply: reply.request.method == "PATCH"):
        browser.get_by_role("button", name="Save").click()
    [(stored,)] = airflow.query("select extra from connection where conn_id = %s", [conn_id])
    return json.loads(airflow.decrypt(stored))


def test_each_form_has_its_fields_hides_only_secrets_and_takes_no_harm_from_blanks(airflow, browser, connect):
    """This is one test, as Airflow's UI takes seconds to draw each page."""
    # Airflow masks a connection's secrets for as long as the process lives, so these must be no ordinary words.
    password, key = "S3-SECRET-1", "KEY-LINE-1\nKEY-LINE-2"
    shown = {"oauth_url": "https://example.com/token", "key_header": "X-Token", "scope": "read"}
    forms = {
        "bookshop_my_oauth": (
            {"conn_type": "bookshop", "host": "https://example.com", "login": "id"},
            shown | {"refresh_token": "very-secret", "max_concurrency": "2"},
        ),
        "bookshop_my_bucket": (
            {"conn_type": "bookshop_storage", "login": "id", "password": password},
            {"bucket": "mine", "region_name": "eu-west-2"},
        ),
        "bookshop_my_tables": ({"conn_type": "bookshop_warehouse", "host": "db"}, {"sslrootcert": "/ca.crt"}),
        "bookshop_my_keys": ({"conn_type": "bookshop_pgp"}, {"private_key": key}),
    }
    for conn_id, (fields, _) in forms.items():
        airflow.call("POST", "connections", connection_id=conn_id, **fields)
    browser.goto(f"{airflow.url}/connections?search=bookshop")
    for conn_id, (fields, typed) in forms.items():
        connect(conn_id, extra=fill_in(airflow, browser, conn_id, typed), **fields)

    settings = BookshopApiHook("bookshop_my_oauth").api.settings
    assert (settings.token_url, settings.auth_header, settings.scope) == tuple(shown.values())
    assert (settings.refresh_token, settings.max_concurrency, settings.api_version) == ("very-secret", 2, "v2")
    endpoint = BookshopStorageHook("bookshop_my_bucket").get_conn().meta.endpoint_url
    assert endpoint == "https://s3.eu-west-2.amazonaws.com"
    parameters = BookshopWarehouseHook("bookshop_my_tables").warehouse.current_parameters()
    assert (parameters["sslrootcert"], "sslmode" in parameters) == ("/ca.crt", False)
    keys = pgp_keys("bookshop_my_keys")
    assert (keys.private_key, keys.signer_key) == (key, None)

    [(stored,)] = airflow.query("select extra from connection where conn_id = 'bookshop_my_oauth'")
    extra = json.loads(airflow.decrypt(stored))
    assert "secret_headers" in extra, "The form stores its other headers under this name"
    extra |= {"secret_headers": {"X-Shop": "HEADER-KEY-1"}, "headers": {"Accept-Language": "en"}}
    connect("with_headers", extra=extra, **forms["bookshop_my_oauth"][0])
    assert BookshopApiHook("with_headers").api.settings.headers == {"Accept-Language": "en", "X-Shop": "HEADER-KEY-1"}
    saved = airflow.call(
        "PATCH",
        "connections/bookshop_my_oauth?update_mask=extra",
        connection_id="bookshop_my_oauth",
        conn_type="bookshop",
        extra=json.dumps(extra),
    )
    assert "HEADER-KEY-1" not in saved["extra"]

    browser.reload()
    for conn_id, values in {
        "bookshop_api_default": {"api_version": "v2", "oauth_url": "", "key_header": ""},
        "bookshop_my_bucket": {"bucket": "mine", "endpoint_url": ""},
        "bookshop_my_keys": {"private_key": "***"},
    }.items():
        field = edit(browser, conn_id)
        for name, value in values.items():
            expect(field(name)).to_have_value(value)
            expect(field(name)).to_be_visible()
        close(browser)
    field = edit(browser, "bookshop_my_oauth")
    expect(browser.get_by_role("dialog")).to_contain_text(re.compile(r'"X-Shop":\s"\*\*\*"'))
    for name, value in (shown | {"refresh_token": "***"}).items():
        expect(field(name)).to_have_value(value)
    for label in ("API base URL", "Token, password or OAuth client secret"):
        expect(browser.get_by_text(label)).to_be_visible()
    expect(browser.locator("input[name=port]")).to_have_count(0)

"""The connections' forms, in a real browser."""

import json

from playwright.sync_api import expect

from bookshop import BookshopApiHook, BookshopStorageHook, BookshopWarehouseHook, pgp_keys


def edit(airflow, browser, conn_id):
    browser.goto(f"{airflow.url}/connections?search={conn_id}")
    browser.get_by_role("row", name=conn_id).get_by_role("button", name="Edit").click()
    return lambda name: browser.locator(f"[name=element_{name}]")


def fill_in(airflow, browser, connect, conn_id, conn_type, extras, **fields):
    """Types into the form's own fields, saves, and gives this process the connection as it was stored."""
    airflow.call("POST", "connections", connection_id=conn_id, conn_type=conn_type, **fields)
    field = edit(airflow, browser, conn_id)
    for name, value in extras.items():
        field(name).fill(value)
    with browser.expect_response(lambda reply: reply.request.method == "PATCH"):
        browser.get_by_role("button", name="Save").click()
    [(stored,)] = airflow.query("select extra from connection where conn_id = %s", [conn_id])
    connect(conn_id, conn_type=conn_type, extra=json.loads(airflow.decrypt(stored)), **fields)
    return edit(airflow, browser, conn_id)


def test_the_shipped_connections_form_has_the_api_version(airflow, browser):
    expect(edit(airflow, browser, "bookshop_api_default")("api_version")).to_have_value("v2")


def test_oauth_has_fields_of_which_only_the_secret_is_hidden(airflow, browser, connect):
    shown = {"oauth_url": "https://example.com/token", "key_header": "X-Token", "scope": "read"}
    typed = shown | {"refresh_token": "very-secret", "max_concurrency": "2"}
    field = fill_in(airflow, browser, connect, "oauth", "bookshop", typed, host="https://example.com", login="id")
    for name, value in (shown | {"refresh_token": "***"}).items():
        expect(field(name)).to_have_value(value)
    for label in ("API base URL", "Token, password or OAuth client secret"):
        expect(browser.get_by_text(label)).to_be_visible()
    expect(browser.locator("input[name=port]")).to_have_count(0)
    settings = BookshopApiHook("oauth").api.settings
    assert (settings.token_url, settings.auth_header, settings.scope) == tuple(shown.values())
    assert (settings.refresh_token, settings.max_concurrency, settings.api_version) == ("very-secret", 2, "v2")


def test_the_other_forms_have_fields_and_those_left_blank_do_no_harm(airflow, browser, connect):
    # Airflow masks a connection's secrets for as long as the process lives, so these must be no ordinary words.
    password, key = "S3-SECRET-1", "KEY-LINE-1\nKEY-LINE-2"
    typed = {"bucket": "mine", "region_name": "eu-west-2"}
    field = fill_in(airflow, browser, connect, "my_bucket", "bookshop_storage", typed, login="id", password=password)
    expect(field("bucket")).to_have_value("mine")
    expect(field("endpoint_url")).to_be_visible()
    assert BookshopStorageHook("my_bucket").get_conn().meta.endpoint_url == "https://s3.eu-west-2.amazonaws.com"

    fill_in(airflow, browser, connect, "my_tables", "bookshop_warehouse", {"sslrootcert": "/ca.crt"}, host="db")
    assert BookshopWarehouseHook("my_tables").warehouse.current_parameters()["sslrootcert"] == "/ca.crt"
    assert "sslmode" not in BookshopWarehouseHook("my_tables").warehouse.current_parameters()

    field = fill_in(airflow, browser, connect, "my_keys", "bookshop_pgp", {"private_key": key})
    expect(field("private_key")).to_have_value("***")
    assert (pgp_keys("my_keys").private_key, pgp_keys("my_keys").signer_key) == (key, None)

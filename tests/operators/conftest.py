import pytest


@pytest.fixture
def api(shop, connections, connect):
    """The test's own shop, as the default API connection."""
    connect("bookshop_api_default", conn_type="bookshop", host=shop.url, password=shop.token)
    return shop
